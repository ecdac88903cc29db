// Pieces that several panels share. Text only ever enters as a text node or an attribute.

const COLOURS = [
  "#2f7ed8",
  "#f28e2b",
  "#2ca25f",
  "#e15759",
  "#9467bd",
  "#17becf",
  "#d4b106",
  "#e377c2",
  "#9c755f",
  "#8bc34a",
];
const WARM = [230, 97, 1],
  COOL = [33, 113, 181],
  GREY = "#aab3c0";
const WIDTH = 100,
  HEIGHT = WIDTH / page.picture.aspect;

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  return element;
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function html(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(set(element, attributes), children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(
    set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes),
    children,
  );
}

const figure = (caption, ...content) =>
  html("figure", {}, html("figcaption", {}, caption), content);
const note = (...text) => html("p.note", {}, text);
const shade = (value) => `rgba(${value < 0 ? COOL : WARM}, ${Math.min(Math.abs(value), 1)})`;
const named = (sample, row) =>
  html("span.name", {}, html("i", { style: `background: ${COLOURS[row]}` }), sample.rows[row].name);
const bar = (share, colour) =>
  html("span.meter", {}, html("i", { style: `width: ${100 * share}%; background: ${colour}` }));
const image = (picture, attributes) =>
  svg("image", {
    href: picture,
    width: WIDTH,
    height: HEIGHT,
    preserveAspectRatio: "none",
    ...attributes,
  });

// A stage as large as the input, WIDTH by HEIGHT, on which marks are drawn.
function stage(label, ...content) {
  const look = page.shape.length < 3 ? "plot" : page.picture.width <= 64 ? "pixels" : "";
  const viewBox = `0 0 ${WIDTH} ${HEIGHT}`;
  return svg("svg", { class: `stage ${look}`, viewBox, role: "img", "aria-label": label }, content);
}

const picture = (sample) => stage(sample.name, image(sample.picture));
const dimmed = (sample, ...marks) =>
  stage(sample.name, image(sample.picture, { opacity: 0.55 }), marks);

function box([left, top, right, bottom], attributes) {
  const size = { width: (right - left) * WIDTH, height: (bottom - top) * HEIGHT };
  return svg("rect", { x: left * WIDTH, y: top * HEIGHT, ...size, ...attributes });
}

const backdrop = ({ motion }) =>
  motion?.fill && box([0, 0, 1, 1], { fill: `rgb(${motion.fill.map((level) => 255 * level)})` });
const onStage = ([x, y]) => [x, y].map((pixels) => ((pixels + 0.5) * WIDTH) / page.picture.width);

// Counter-clockwise as seen, with y pointing down.
function turned(x, y, degrees) {
  const cos = Math.cos((degrees * Math.PI) / 180),
    sin = Math.sin((degrees * Math.PI) / 180);
  return [cos * x + sin * y, cos * y - sin * x];
}

// A coordinate frame, given in pixels and degrees: an arrow to its top and a tick to its right.
function frame([x, y, angle, scale], length, attributes) {
  const size = length * scale,
    head = Math.min(size / 3, 4);
  return svg("path", {
    class: "frame",
    transform: `translate(${onStage([x, y])}) rotate(${-angle})`,
    d: `M${size / 2} 0H0V${-size}m${-0.7 * head} ${head}l${0.7 * head} ${-head}l${0.7 * head} ${head}`,
    ...attributes,
  });
}

// A slider over `values`. It calls `changed` with no arguments; `index` and `value` tell where it is.
function slider(name, values, start, format, changed) {
  const input = html("input", {
    type: "range",
    max: values.length - 1,
    value: start,
    "aria-label": name,
  });
  const output = html("output");
  const control = {
    element: html("label.slider", {}, html("span", {}, name), input, output),
    get index() {
      return input.valueAsNumber;
    },
    get value() {
      return values[this.index];
    },
    move(index = start) {
      input.value = index;
      fill(output, format(this.value));
      set(input, { "aria-valuetext": output.textContent });
    },
  };
  input.oninput = () => {
    control.move(control.index);
    changed(control);
  };
  control.move();
  return control;
}

function resetButton(sliders, changed) {
  const onclick = () => {
    sliders.forEach((each) => each.move());
    changed();
  };
  return html("button.plain", { onclick }, "Reset");
}

// Buttons of which one is pressed.
function choice(selector, contents, start, chosen) {
  const press = (index) => buttons.forEach((each, i) => set(each, { "aria-pressed": i === index }));
  const buttons = contents.map((content, index) =>
    html(
      selector,
      {
        onclick: () => {
          press(index);
          chosen(index);
        },
      },
      content,
    ),
  );
  press(start);
  return buttons;
}

// Buttons for some of a sample's rows, over what `edit` makes of the chosen one: at first the winner.
function editorOfRows(sample, rows, title, selector, edit) {
  const editor = html(selector),
    start = rows.indexOf(sample.order[0]);
  const show = (index) => fill(editor, edit(sample, rows[index]));
  show(start);
  return [
    html(
      "div.choices",
      {},
      title,
      choice(
        "button.plain",
        rows.map((row) => named(sample, row)),
        start,
        show,
      ),
    ),
    editor,
  ];
}

// Draws the last round, and returns the slider that draws the others.
function roundSlider(rounds, draw) {
  draw(rounds - 1);
  if (rounds < 2) return null;
  const format = (round) => `${round + 1} of ${rounds}`;
  return set(
    slider("Round", range(rounds), rounds - 1, format, (each) => draw(each.value)).element,
    { class: "slider rounds" },
  );
}
