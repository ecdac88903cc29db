// The page's data, and the panels that draw it.

function unpack(key, value) {
  if (!value?.packed) return value;
  const { buffer } = Uint8Array.from(atob(value.bytes), (letter) => letter.charCodeAt(0));
  const flat =
    "step" in value
      ? Float64Array.from(new Uint16Array(buffer), (level) => value.low + level * value.step)
      : new Int8Array(buffer);
  const nest = (numbers, [count, ...rest]) => {
    const size = numbers.length / count;
    const part = (index) => nest(numbers.subarray(index * size, (index + 1) * size), rest);
    return rest.length ? range(count).map(part) : numbers;
  };
  return nest(flat, value.packed);
}

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const largest = (numbers) => numbers.reduce((most, each) => Math.max(most, Math.abs(each)), 1e-12);
const signed = (value, digits) => {
  const text = Math.abs(value).toFixed(digits);
  return (Number(text) === 0 ? "" : value < 0 ? "−" : "+") + text;
};

function percent(share) {
  // Rounding must not make a model look certain.
  return share > 0.9995 ? ">99.9%" : share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}

function dot(a, b, start = 0, end = a.length) {
  let total = 0;
  for (let i = start; i < end; i++) total += a[i] * b[i];
  return total;
}

const page = JSON.parse(document.getElementById("data").textContent, unpack);

// By its section's id: a function from a sample and its index to the section's content.
const panels = {};
