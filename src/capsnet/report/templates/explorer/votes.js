// Routing between the last two layers, round by round.

const centre = ([left, top, right, bottom]) => [
  (WIDTH * (left + right)) / 2,
  (HEIGHT * (top + bottom)) / 2,
];

// The largest radius at which discs neither overlap nor hide the picture.
function discRadius(boxes) {
  const [[x, y], ...others] = boxes.map(centre);
  return Math.min(HEIGHT / 2, 17, ...others.map(([u, v]) => Math.hypot(u - x, v - y))) / 2;
}

function pie([x, y], radius, shares, focus) {
  const point = (turn) =>
    `${x + radius * Math.sin(2 * Math.PI * turn)} ${y - radius * Math.cos(2 * Math.PI * turn)}`;
  let turn = 0;
  const slices = Array.from(shares, (share, row) => {
    const start = turn;
    turn = Math.min(turn + share, 0.9999);
    const d = `M${x} ${y}L${point(start)}A${radius} ${radius} 0 ${Number(share > 0.5)} 1 ${point(turn)}Z`;
    return svg("path", { d, fill: focus === null || focus === row ? COLOURS[row] : "#3c4655" });
  });
  return [svg("circle", { cx: x, cy: y, r: radius, fill: GREY, class: "disc" }), slices];
}

const votePlot = (...marks) =>
  svg(
    "svg",
    { class: "stage plot", viewBox: "0 0 100 100", role: "img", "aria-label": "Votes" },
    marks,
  );

// Votes that are averaged: dots whose area is their weight, with a ring at their mean.
function clouds(all, round) {
  const spread = ({ votes, means }) =>
    votes.map(([x, y]) => Math.hypot(x - means.at(-1)[0], y - means.at(-1)[1]));
  const distances = all.flatMap(spread).sort((a, b) => a - b);
  const reach = distances[Math.floor(0.9 * (distances.length - 1))] || 1;
  const heaviest = largest(all.flatMap((each) => each.weights).map(largest));
  return all.map(({ votes, weights, means, row }) => {
    const at = ([x, y]) => ({
      cx: 50 + (46 * (x - means.at(-1)[0])) / reach,
      cy: 50 + (46 * (y - means.at(-1)[1])) / reach,
    });
    const size = (weight) => 0.5 + 3.5 * Math.sqrt(Math.max(weight, 0) / heaviest);
    return votePlot(
      votes.map((vote, i) =>
        svg("circle", {
          ...at(vote),
          r: size(weights[round][i]),
          fill: COLOURS[row],
          opacity: 0.5,
        }),
      ),
      svg("circle", { ...at(means[round]), r: 3.5, class: "ring" }),
    );
  });
}

// Votes that are summed: one after another from a dot, with a ring where they end.
function chains(all, round) {
  const points = all.flatMap((each) => each.paths.flat());
  const scale = Math.min(
    76 / largest(points.map(([x]) => x)),
    46 / largest(points.map(([, y]) => y)),
  );
  const at = ([x, y]) => [16 + scale * x, 50 + scale * y];
  return all.map(({ paths, row }) => {
    const [cx, cy] = at(paths[round].at(-1));
    return votePlot(
      svg("path", { d: "M0 50H100M16 0V100", class: "axis" }),
      svg("polyline", {
        points: paths[round].map(at).join(" "),
        stroke: COLOURS[row],
        class: "chain",
      }),
      svg("circle", { cx: 16, cy: 50, r: 1.6 }),
      svg("circle", { cx, cy, r: 3, class: "ring" }),
    );
  });
}

function candidates(sample, round) {
  const { boxes, support, candidates: all } = sample.votes,
    radius = discRadius(boxes);
  const strongest = largest(support.flat().map(largest));
  const plots = (all[0].paths ? chains : clouds)(all, round);
  return all.map(({ row }, rank) => {
    const discs = boxes.map((place, i) => {
      const [cx, cy] = centre(place),
        r = radius * Math.sqrt(support[round][i][row] / strongest);
      return svg("circle", { cx, cy, r, fill: COLOURS[row], class: "disc" });
    });
    return figure(
      ["Votes for ", named(sample, row)],
      html("div.pair", {}, boxes.length > 1 && dimmed(sample, discs), plots[rank]),
    );
  });
}

function routingInWords(sample, round) {
  const { parts, parents, sent, moved: changed } = sample.votes;
  const winner = html("b", {}, sample.rows[sample.order[0]].name),
    even = percent(1 / parents);
  return [
    `${parts.toLocaleString("en")} parts vote. `,
    changed[round] < 0.0005
      ? `In this round each sends an even ${even} of itself everywhere.`
      : [
          "In this round they send ",
          percent(sent[round]),
          " of themselves to ",
          winner,
          `, where an even split would send ${even}.`,
        ],
    round === changed.length - 1 &&
      changed[round] < 0.05 &&
      " Routing changes little here: the votes themselves decide.",
  ];
}

panels.votes = (sample) => {
  const {
    boxes,
    support,
    totals,
    shares,
    candidates: [first],
  } = sample.votes;
  const marks = svg("g"),
    field = svg("g"),
    bars = html("div.shares"),
    summary = note(),
    cards = html("div.candidates");
  const widest = largest(shares.map(largest)),
    radius = discRadius(boxes);
  let focus = null;
  const draw = (round) => {
    fill(
      marks,
      boxes.map((place, i) => {
        const total = totals[round][i],
          size = radius * Math.sqrt(total / largest(totals[round]));
        const hover = {
          onpointerenter: () => fill(field, box(place, { class: "field" })),
          onpointerleave: () => fill(field),
        };
        return svg(
          "g",
          hover,
          pie(
            centre(place),
            size,
            support[round][i].map((each) => each / (total || 1)),
            focus,
          ),
        );
      }),
    );
    fill(
      bars,
      Array.from(shares[round], (share, row) =>
        html(
          "button",
          {
            "aria-pressed": focus === row,
            onclick: () => {
              focus = focus === row ? null : row;
              draw(round);
              bars.children[row].focus();
            },
          },
          named(sample, row),
          bar(share / widest, COLOURS[row]),
          percent(share),
        ),
      ),
    );
    fill(summary, routingInWords(sample, round));
    fill(cards, candidates(sample, round));
  };
  return [
    roundSlider(shares.length, draw),
    html(
      boxes.length > 1 ? "div.columns" : "div",
      {},
      boxes.length > 1 &&
        figure(
          "What each region supports",
          dimmed(sample, marks, field),
          note("A pie stands for all the parts in one place. Point at one to outline its region."),
        ),
      figure("Share of all the support", bars, summary),
    ),
    cards,
    note(
      boxes.length > 1 && "The discs show where the support comes from. ",
      first.paths
        ? "The line lays the votes end to end, flattened to two dimensions. Votes that agree travel far and make a long capsule. Votes that disagree wander, and end near where they began."
        : "Each dot is one vote, flattened to two dimensions and sized by its weight. The ring is their mean, which becomes the pose.",
    ),
  ];
};
