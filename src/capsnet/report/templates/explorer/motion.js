// Turning and shifting the input. The model was run on every state when the page was made.

const CHART = { width: 420, height: 150, left: 44, right: 16, top: 8, bottom: 22 };
const stateAt = new Map(page.motion?.states.map((state, index) => [state.join(), index]));

// Lines of `{ colour, values }` over a slider's values, with a cursor where the slider is.
function chart(label, xs, cursor, formatX, lines, [low, high], formatY) {
  const { width, height, left, right, top, bottom } = CHART;
  const x = (value) => left + ((width - left - right) * (value - xs[0])) / (xs.at(-1) - xs[0]);
  const y = (value) =>
    height - bottom - ((height - top - bottom) * (value - low)) / (high - low || 1);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    [low, (low + high) / 2, high].map((value) => [
      svg("path", { d: `M${left} ${y(value)}H${width - right}`, class: "axis" }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, formatY(value)),
    ]),
    [xs[0], 0, xs.at(-1)].map((value) =>
      svg("text", { x: x(value), y: height - 5, "text-anchor": "middle" }, formatX(value)),
    ),
    svg("path", { d: `M${x(xs[cursor])} ${top}V${height - bottom}`, class: "cursor" }),
    lines.map(({ colour, values }) => [
      svg("polyline", {
        points: values.map((value, i) => `${x(xs[i])},${y(value)}`).join(" "),
        stroke: colour,
      }),
      svg("circle", { cx: x(xs[cursor]), cy: y(values[cursor]), r: 3.5, fill: colour }),
    ]),
  );
}

const MOVES = ["as the input turns", "as it moves right", "as it moves down"];

function answerChart(sample, states, xs, cursor, format, along) {
  const { curves } = sample.motion;
  const line = (row) => ({
    colour: COLOURS[row],
    values: states.map((state) => curves[state][row]),
  });
  if (page.task === "regression") {
    const all = curves.map(([value]) => value),
      ends = [Math.min(...all), Math.max(...all)];
    const short = (value) =>
      value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
    return figure(
      `${page.labels[0]}, ${along}`,
      chart(page.labels[0], xs, cursor, format, [line(0)], ends, short),
    );
  }
  const rows = range(sample.rows.length).filter(
    (row) => row === sample.order[0] || largest(line(row).values) > 0.1,
  );
  return figure(
    [
      `Probability, ${along}, of `,
      html(
        "span.keys",
        {},
        rows.map((row) => named(sample, row)),
      ),
    ],
    chart(
      "Probabilities",
      xs,
      cursor,
      format,
      rows.map(line),
      [0, 1],
      (value) => `${100 * value}%`,
    ),
  );
}

function poseBars(sample, state) {
  const { poses } = sample.motion,
    reach = largest(poses.map(largest)),
    step = CHART.width / poses[0].length;
  const y = (value) => 50 - (48 * value) / reach,
    still = poses[stateAt.get("0,0,0")];
  return figure(
    ["Pose of ", named(sample, sample.order[0])],
    svg(
      "svg",
      { class: "chart", viewBox: `0 0 ${CHART.width} 100`, role: "img", "aria-label": "Pose" },
      svg("path", { d: `M0 50H${CHART.width}`, class: "axis" }),
      Array.from(poses[state], (value, i) => [
        svg("path", {
          d: `M${step * (i + 0.5)} 50V${y(value)}`,
          stroke: shade(Math.sign(value) * 0.85),
          "stroke-width": 0.62 * step,
        }),
        svg("path", { d: `M${step * (i + 0.1)} ${y(still[i])}h${0.8 * step}`, class: "before" }),
      ]),
    ),
    note("One bar for each number. The black ticks mark the pose before the move."),
  );
}

// Where a frame of the unmoved input should be after a turn about the centre and a shift.
function carried([x, y, angle, scale], [turn, right, down]) {
  const cx = (page.picture.width - 1) / 2,
    cy = (page.picture.height - 1) / 2;
  const [dx, dy] = turned(x - cx, y - cy, turn);
  return [cx + dx + right, cy + dy + down, angle + turn, scale];
}

// The same frame, with its angle within half a turn of the expected one.
const near = ([x, y, angle], expected) => [
  x,
  y,
  angle + 360 * Math.round((expected[2] - angle) / 360),
];

// One entry of the model's frame along a slider, over the line that it should follow.
function frameChart(frames, states, axis, xs, cursor, format) {
  const entry = [2, 0, 1][axis],
    name = ["x", "y", "angle"][entry],
    still = frames[stateAt.get("0,0,0")];
  const expected = states.map((state) => carried(still, page.motion.states[state]));
  const lines = [
    { colour: "#2aa9e0", values: expected.map((each) => each[entry]) },
    {
      colour: "#ff9d2e",
      values: states.map((state, i) => near(frames[state], expected[i])[entry]),
    },
  ];
  const all = lines.flatMap((line) => line.values),
    label = (value) => (axis ? value.toFixed(1) : format(value));
  return figure(
    `The frame's ${name}, in orange, against the exact one`,
    chart(name, xs, cursor, format, lines, [Math.min(...all), Math.max(...all)], label),
  );
}

function frameTable(found, expected) {
  const cells = ([x, y, angle]) =>
    [x.toFixed(1), y.toFixed(1), `${signed(angle, 0)}°`].map((text) => html("td", {}, text));
  return html(
    "table.frames",
    {},
    html(
      "tr",
      {},
      html("td"),
      ["x", "y", "angle"].map((title) => html("th", { scope: "col" }, title)),
    ),
    html("tr", {}, html("th", { scope: "row" }, "The model's frame"), cells(near(found, expected))),
    html("tr", {}, html("th", { scope: "row" }, "If it followed exactly"), cells(expected)),
  );
}

panels.motion = (sample) => {
  const { words, answers, frames, poses, curves } = sample.motion;
  const moving = image(sample.picture, { style: "image-rendering: auto" }),
    arrows = svg("g"),
    readings = html("div.readings");
  const unit = page.shape.length > 2 ? " px" : "";
  const formats = [
    (value) => `${signed(value, 0)}°`,
    ...range(2).map(() => (value) => signed(value, 0) + unit),
  ];
  const find = (values) => stateAt.get(values.join());
  const draw = (active = shown[0]) => {
    if (find(sliders.map((each) => each.value)) === undefined)
      sliders.forEach((each) => each !== active && each.move());
    const now = sliders.map((each) => each.value),
      state = find(now),
      [turn, right, down] = now;
    const pixel = WIDTH / page.picture.width,
      axis = sliders.indexOf(active),
      xs = page.motion.sliders[axis];
    set(moving, {
      transform: `translate(${right * pixel} ${down * pixel}) rotate(${-turn} ${WIDTH / 2} ${HEIGHT / 2})`,
    });
    const along = xs.map((value) => find(now.with(axis, value)));
    const expected = frames && carried(frames[find([0, 0, 0])], now);
    fill(
      arrows,
      frames && [
        frame(expected, WHOLE, { class: "frame expected" }),
        wholeFrame(frames[state], "#ff9d2e"),
      ],
    );
    fill(
      readings,
      words && html("p.says", {}, "Now the model says ", html("b", {}, words[answers[state]])),
      frames && [
        frameTable(frames[state], expected),
        frameChart(frames, along, axis, xs, active.index, formats[axis]),
      ],
      poses && poseBars(sample, state),
      curves && answerChart(sample, along, xs, active.index, formats[axis], MOVES[axis]),
    );
  };
  const sliders = page.motion.sliders.map((values, axis) =>
    slider(["Turn", "Right", "Down"][axis], values, values.indexOf(0), formats[axis], draw),
  );
  const shown = sliders.filter((_, axis) => page.motion.sliders[axis].length > 1);
  draw();
  return html(
    "div.columns",
    {},
    html(
      "div.controls",
      {},
      stage("The moved input", backdrop(sample), moving, arrows),
      shown.map((each) => each.element),
      resetButton(sliders, draw),
    ),
    readings,
  );
};
