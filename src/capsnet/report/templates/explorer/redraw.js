// Panels that run the model's own decoder here, as the sliders move.

const SWEEP = range(51).map((step) => (step - 25) / 100);

const linear = ({ weight, scale, bias }, input) =>
  Float64Array.from(weight, (row, unit) => dot(row, input) * scale[unit] + bias[unit]);

function canvasFor({ shape: [, height, width] }, label) {
  return html("canvas.stage", {
    width,
    height,
    role: "img",
    "aria-label": label,
    style: `aspect-ratio: ${page.picture.aspect}`,
  });
}

function paint(canvas, colourAt) {
  const pixels = new ImageData(canvas.width, canvas.height);
  for (let i = 0; i < canvas.width * canvas.height; i++)
    pixels.data.set([...colourAt(i), 255], 4 * i);
  canvas.getContext("2d").putImageData(pixels, 0, 0);
}

function paintDrawing(canvas, { levels, clips }, drawing) {
  const values = clips ? drawing.map((value) => Math.min(Math.max(value, 0), 1)) : drawing;
  const area = canvas.width * canvas.height;
  paint(canvas, (pixel) =>
    range(3).map((colour) => {
      const channel = colour % levels.length,
        [low, high] = levels[channel];
      return 255 * (low + (high - low) * values[channel * area + pixel]);
    }),
  );
}

function paintPiece(canvas, values, reach) {
  paint(canvas, (pixel) => {
    const strength = Math.min(Math.abs(values[pixel]) / reach, 1);
    return (values[pixel] < 0 ? COOL : WARM).map((level) => 246 + (level - 246) * strength);
  });
}

function decode(sample, row, changes) {
  const { capsules, layers, together } = page.decoder;
  let values = new Float64Array(capsules.length * changes.length);
  for (const each of together ? sample.rows : [row]) {
    const pose = each.pose.map((value, i) => value + (each === row ? changes[i] : 0));
    values.set(pose, capsules.indexOf(each.index) * changes.length);
  }
  for (const layer of layers.slice(0, -1))
    values = linear(layer, values).map((value) => Math.max(value, 0));
  return linear(layers.at(-1), values).map((value) => 1 / (1 + Math.exp(-value)));
}

function poseEditor(sample, row) {
  const drawing = (changes, canvas = canvasFor(page.decoder, "Drawing")) => {
    paintDrawing(canvas, page.decoder, decode(sample, row, changes));
    canvas.classList.add("pixels");
    return canvas;
  };
  const canvas = canvasFor(page.decoder, "The decoder's drawing");
  const draw = () =>
    drawing(
      sliders.map((each) => each.value),
      canvas,
    );
  const dimensions = range(row.pose.length);
  const sliders = dimensions.map((i) =>
    slider(`${i + 1}`, SWEEP, SWEEP.indexOf(0), (change) => signed(row.pose[i] + change, 2), draw),
  );
  const end = (i, change) => drawing(dimensions.map((other) => (other === i ? change : 0)));
  for (const [i, { element }] of sliders.entries()) {
    element.querySelector("input").before(end(i, SWEEP[0]));
    element.querySelector("input").after(end(i, SWEEP.at(-1)));
  }
  draw();
  return [
    html("div.pinned", {}, canvas, resetButton(sliders, draw)),
    html(
      "div.dimensions",
      {},
      sliders.map((each) => each.element),
    ),
  ];
}

panels.decoder = (sample) =>
  editorOfRows(
    sample,
    sample.order.slice(0, page.decoder.editable),
    "Pose of",
    "div.editor",
    (_, row) => poseEditor(sample, sample.rows[row]),
  );

// Each capsule's piece of the drawing, from the offsets of its pose.
function generate(presence, offsets) {
  const { hidden, fields } = page.generator;
  const units = Float64Array.from(
    offsets.flatMap((values, capsule) => {
      for (const { weight, bias } of hidden) {
        values = weight[capsule].map((row, unit) =>
          Math.sin(dot(row, values) + bias[capsule][unit]),
        );
      }
      return values.map((value) => value * presence[capsule]);
    }),
  );
  const width = units.length / offsets.length;
  return offsets.map((_, capsule) =>
    fields.weight.map(
      (row, pixel) => dot(row, units, capsule * width, (capsule + 1) * width) * fields.scale[pixel],
    ),
  );
}

// `map` holds where each unit vector goes, and last where zero goes.
const moved = (offsets, map) =>
  map
    .at(-1)
    .map(
      (origin, entry) =>
        origin + sum(offsets.map((value, unit) => value * (map[unit][entry] - origin))),
    );

panels.generator = (sample, index) => {
  const model = page.generator,
    presence = model.presence[index],
    offsets = model.offsets[index];
  const canvas = canvasFor(model, "The capsules' drawing");
  const tiles = offsets.map((_, capsule) => canvasFor(model, `Capsule ${capsule + 1}`));
  const reach = 0.6 * largest(generate(presence, offsets).map(largest));
  let alone = -1;
  const draw = () => {
    const move = (pose) =>
      sliders.reduce((now, each, i) => moved(now, model.sliders[i].maps[each.index]), pose);
    const pieces = generate(
      presence,
      offsets.map((pose, i) => (alone < 0 || alone === i ? move(pose) : pose)),
    );
    paintDrawing(
      canvas,
      model,
      model.fields.bias.map((bias, pixel) => bias + sum(pieces.map((each) => each[pixel]))),
    );
    pieces.forEach((piece, capsule) => paintPiece(tiles[capsule], piece, reach));
  };
  const sliders = model.sliders.map(({ name, unit, values }) =>
    slider(
      name,
      values,
      (values.length - 1) / 2,
      (value) => value.toFixed(unit === "°" ? 0 : 2) + unit,
      draw,
    ),
  );
  draw();
  return html(
    "div.editor",
    {},
    html("div.pinned", {}, canvas, resetButton(sliders, draw)),
    html(
      "div",
      {},
      sliders.map((each) => each.element),
      html(
        "div.pieces",
        {},
        choice("button.card", ["All", ...tiles], 0, (button) => {
          alone = button - 1;
          draw();
        }),
      ),
    ),
  );
};
