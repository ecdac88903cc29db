// The answer, what it rests on, and the mistakes.

function verdict(sample) {
  if (sample.answer === undefined) return null;
  const mark = page.task === "regression" ? "truth" : sample.wrong ? "wrong" : "right";
  return html(
    "p.says",
    {},
    "The model says ",
    html("b", {}, sample.answer),
    "confidence" in sample && html("span", {}, ` (${percent(sample.confidence)})`),
    "truth" in sample &&
      html(`span.badge.${mark}`, {}, mark === "right" ? "right" : `truth: ${sample.truth}`),
  );
}

function scoreTable(sample) {
  const [first] = sample.rows;
  const reach = largest(sample.rows.map((row) => largest(row.pose ?? [])));
  const scoreTitle =
    { vector: "Length", autoencoder: "Presence", frames: "Score" }[page.kind] ?? "Activation";
  const strip = (pose) =>
    html(
      "span.pose",
      {},
      Array.from(pose, (value) =>
        html("i", { style: `background: ${shade(value / reach)}`, title: value.toFixed(3) }),
      ),
    );
  const columns = [
    sample.frames
      ? ["Angle", (row) => frameInWords(foundFrame(sample, sample.rows.indexOf(row)))]
      : first.pose && ["Pose", (row) => strip(row.pose)],
    "score" in first &&
      page.kind !== "cnn" && [
        scoreTitle,
        (row, colour) => html("span.scored", {}, bar(row.score, colour), row.score.toFixed(2)),
      ],
    "probability" in first && [
      "Probability",
      (row, colour) =>
        html(
          "span.scored",
          {},
          page.kind === "cnn" && bar(row.probability, colour),
          percent(row.probability),
        ),
    ],
  ].filter(Boolean);
  return html(
    page.kind === "cnn" ? "table.rows.cnn" : "table.rows",
    {},
    html(
      "tr",
      {},
      html("td"),
      columns.map(([title]) => html("th", { scope: "col" }, title)),
    ),
    sample.rows.map((row, index) =>
      html(
        index === sample.order[0] ? "tr.winner" : "tr",
        {},
        html("th", { scope: "row" }, named(sample, index)),
        columns.map(([, cell]) => html("td", {}, cell(row, COLOURS[index]))),
      ),
    ),
  );
}

panels.answer = (sample) =>
  html(
    "div.columns",
    {},
    html(
      "div",
      {},
      html(
        "div.pair",
        {},
        sample.frames
          ? framedPictures(sample)
          : figure(
              sample.views.length
                ? `Input, ${page.shape.length > 3 ? "middle slice" : "channel 1"}`
                : "Input",
              picture(sample),
            ),
        sample.reconstruction &&
          figure("Reconstruction", stage("Reconstruction", image(sample.reconstruction))),
      ),
      html(
        "div.views",
        {},
        sample.views.map((view) => html("div", {}, picture(view), html("small", {}, view.name))),
      ),
      note(sample.name),
    ),
    html(
      "div",
      {},
      verdict(sample),
      sample.rows.length > 0 && scoreTable(sample),
      sample.hidden > 0 &&
        note(
          `${sample.rows.length} of ${(sample.rows.length + sample.hidden).toLocaleString("en")} are shown.`,
        ),
    ),
  );

panels.regions = (sample) => {
  const { boxes, losses } = sample.regions,
    most = largest(losses);
  const tiles = boxes.map((each, index) =>
    box(each, { fill: shade((0.8 * losses[index]) / most) }),
  );
  return html(
    "div.pair.wide",
    {},
    figure("Input", picture(sample)),
    figure("Effect of each region", dimmed(sample, tiles)),
  );
};

panels.mistakes = (_, current) =>
  html(
    "div.cards",
    {},
    page.samples.map((sample, index) => {
      const onclick = () => {
        pick(index);
        document.getElementById("answer").scrollIntoView();
      };
      return (
        index >= page.examples &&
        html(
          "button.card",
          { onclick, title: sample.name, "aria-pressed": index === current },
          picture(sample),
          sample.answer === undefined
            ? stage("Reconstruction", image(sample.reconstruction))
            : [
                html("small", {}, "Says"),
                html("b", {}, sample.answer),
                "confidence" in sample &&
                  html("small", {}, `${Math.floor(100 * sample.confidence)}% sure`),
                html("small", {}, "Truth"),
                html("b", {}, sample.truth),
              ],
        )
      );
    }),
  );
