// The panels of frame capsules, whose poses can be drawn on the image itself.

const WHOLE = 24,
  PART = 8,
  FAINT = 0.28;

const faint = (sample, ...marks) =>
  stage(sample.name, image(sample.picture, { opacity: FAINT }), marks);
const bright = (row) => `color-mix(in srgb, ${COLOURS[row]} 70%, white)`;
const typeColour = (type) => `hsl(${(137.5 * type) % 360} 85% 66%)`;
const lastGuess = (sample, row) => sample.frames.guesses.at(-1)[row];
const foundFrame = (sample, row) => sample.rows[row].frame ?? lastGuess(sample, row);
const smallFrame = (pose, strength, colour) =>
  frame([pose[0], pose[1], pose[2], 1], PART * (0.45 + 0.55 * strength), {
    class: "frame small",
    style: `stroke: ${colour}`,
    opacity: 0.3 + 0.7 * strength,
  });
const wholeFrame = (pose, colour) => [
  frame(pose, WHOLE, { class: "frame halo" }),
  frame(pose, WHOLE, { style: `stroke: ${colour}` }),
];

// The input with the winner's frame on it, and the input as seen from that frame.
function framedPictures(sample) {
  const pose = foundFrame(sample, sample.order[0]),
    [x, y] = onStage(pose);
  const transform = `translate(${WIDTH / 2} ${HEIGHT / 2}) rotate(${pose[2]}) scale(${1 / pose[3]}) translate(${-x} ${-y})`;
  return [
    figure(
      "Input",
      stage(sample.name, image(sample.picture), wholeFrame(pose, COLOURS[sample.order[0]])),
    ),
    figure(
      "Put upright",
      stage(
        "The input, upright",
        backdrop(sample),
        image(sample.picture, { transform, style: "image-rendering: auto" }),
      ),
    ),
  ];
}

function frameInWords([x, y, angle, scale]) {
  const needle = html("span.needle", { style: `rotate: ${-angle}deg` }, "↑");
  return html(
    "span.placed",
    { title: `x ${x.toFixed(1)}, y ${y.toFixed(1)}, scale ${scale.toFixed(2)}` },
    needle,
    `${signed(angle, 0)}°`,
  );
}

panels.parts = (sample) => {
  const { angles, parts, types, presence, count } = sample.frames,
    most = largest(presence.map(largest));
  const marks = svg("g"),
    turning = image(sample.picture, { opacity: FAINT, style: "image-rendering: auto" });
  const draw = ({ index, value }) => {
    set(turning, { transform: `rotate(${-value} ${WIDTH / 2} ${HEIGHT / 2})` });
    fill(
      marks,
      parts[index]
        .map((part, i) =>
          smallFrame(
            part,
            Math.sqrt(presence[index][i] / most),
            typeColour(Math.round(types[index][i])),
          ),
        )
        .reverse(),
    );
  };
  const control = slider(
    "Turn",
    angles,
    angles.indexOf(0),
    (angle) => `${signed(angle, 0)}°`,
    draw,
  );
  draw(control);
  return html(
    "div.columns.controls",
    {},
    stage("The parts", turning, marks),
    html(
      "div",
      {},
      control.element,
      note(
        `The ${parts[0].length} clearest of ${count.toLocaleString("en")} parts. Each colour is one type, and a fainter arrow is a less certain part.`,
      ),
    ),
  );
};

panels.agreement = (sample) => {
  const { voters, guesses, votes, weights } = sample.frames,
    cards = html("div.candidates");
  const card = (row, round) => {
    const heaviest = largest(weights.map((each) => largest(each[row])));
    const marks = voters.map((part, i) => {
      const vote = votes[round][row][i],
        strength = Math.sqrt(weights[round][row][i] / heaviest),
        [cx, cy] = onStage(part);
      return svg(
        "g",
        { class: "vote" },
        svg("path", {
          d: `M${cx} ${cy}L${onStage(vote)}`,
          stroke: "#fff",
          "stroke-width": 0.25,
          opacity: 0.1 + 0.6 * strength,
        }),
        svg("circle", { cx, cy, r: 0.9, fill: "#fff", opacity: 0.3 + 0.7 * strength }),
        smallFrame(vote, strength, bright(row)),
      );
    });
    const { probability } = sample.rows[row];
    return figure(
      [
        "Votes for ",
        named(sample, row),
        probability !== undefined && html("span.aside", {}, percent(probability)),
      ],
      faint(sample, marks.reverse(), frame(guesses[round][row], WHOLE, { class: "frame guess" })),
    );
  };
  const draw = (round) =>
    fill(
      cards,
      sample.order.slice(0, 3).map((row) => card(row, round)),
    );
  return [
    roundSlider(guesses.length, draw),
    cards,
    note(
      "A white dot is a part, and its line leads to its vote. A brighter vote counts for more. The large arrow is the guess in this round.",
    ),
  ];
};

// A frame that is given relative to `whole`, in the image's own terms.
function within([x, y, angle, scale], [right, down, turn, size]) {
  const [dx, dy] = turned(right, down, angle);
  return [x + scale * dx, y + scale * dy, angle + turn, scale * size];
}

function frameEditor(sample, row) {
  const { places, importance } = sample.frames,
    found = lastGuess(sample, row),
    marks = svg("g");
  const most = largest(importance[row]);
  const draw = () => {
    const whole = sliders.map((each) => each.value);
    fill(
      marks,
      places[row].map((place, type) => {
        const part = within(whole, place);
        return [
          svg("path", {
            d: `M${onStage(whole)}L${onStage(part)}`,
            stroke: "#fff",
            "stroke-width": 0.2,
            opacity: 0.35,
          }),
          smallFrame(part, Math.sqrt(importance[row][type] / most), typeColour(type)),
        ];
      }),
      wholeFrame(whole, COLOURS[row]),
    );
  };
  const around = (valueAt) => range(73).map((step) => valueAt(step / 36 - 1));
  const sliders = [
    [
      "x",
      around((t) => found[0] + (t * page.picture.width) / 3),
      (value) => `${value.toFixed(1)} px`,
    ],
    [
      "y",
      around((t) => found[1] + (t * page.picture.height) / 3),
      (value) => `${value.toFixed(1)} px`,
    ],
    [
      "angle",
      around((t) => found[2] + t * 180),
      (value) => `${signed(value - 360 * Math.round(value / 360), 0)}°`,
    ],
    ["scale", around((t) => found[3] * 2 ** t), (value) => value.toFixed(2)],
  ].map(([name, values, format]) => slider(name, values, 36, format, draw));
  draw();
  return [
    faint(sample, marks),
    html(
      "div",
      {},
      sliders.map((each) => each.element),
      resetButton(sliders, draw),
    ),
  ];
}

panels.expectation = (sample) =>
  editorOfRows(sample, range(sample.rows.length), "Parts of", "div.columns.controls", frameEditor);
