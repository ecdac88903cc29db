// The capsules under the winner, level by level.

const LEVEL_HEIGHT = 150,
  TREE_WIDTH = 960;

const leaves = (node) => (node.children.length ? sum(node.children.map(leaves)) : 1);
const depthOf = (node) => 1 + Math.max(0, ...node.children.map(depthOf));

function portrait(sample, node) {
  if (node.piece) {
    const canvas = html("canvas", { width: node.piece[0].length, height: node.piece.length });
    const values = node.piece.flatMap((row) => [...row]);
    paintPiece(canvas, values, largest(values));
    return stage(node.name, image(canvas.toDataURL()));
  }
  if (node.frame) return dimmed(sample, frame(node.frame, WHOLE, { style: "stroke-width: 3" }));
  if (!node.box) return picture(sample);
  const [left, top, right, bottom] = node.box.map((edge, i) => edge * (i % 2 ? HEIGHT : WIDTH));
  const outside = `M0 0H${WIDTH}V${HEIGHT}H0ZM${left} ${top}V${bottom}H${right}V${top}Z`;
  return stage(
    node.name,
    image(sample.picture),
    svg("path", { d: outside, fill: "#39465a", opacity: 0.8 }),
    box(node.box, { class: "field" }),
  );
}

panels.tree = (sample) => {
  const root = sample.tree,
    colour = COLOURS[sample.order[0]],
    slot = TREE_WIDTH / leaves(root);
  const size = (depth) => Math.min(96 - 14 * depth, depth + 1 < depthOf(root) ? 96 : slot - 14);
  const tree = svg("svg", {
    class: "tree",
    viewBox: `0 0 ${TREE_WIDTH} ${depthOf(root) * LEVEL_HEIGHT - 56}`,
  });
  const branch = (node, first, depth, round) => {
    const x = slot * (first + leaves(node) / 2),
      y = depth * LEVEL_HEIGHT,
      side = size(depth);
    const heaviest = largest(node.children.map((child) => largest(child.shares)));
    const below = node.children.map((child) => {
      const u = slot * (first + leaves(child) / 2),
        v = y + LEVEL_HEIGHT,
        start = y + side + 24;
      const edge = svg("path", {
        d: `M${x} ${start}C${x} ${v} ${u} ${start} ${u} ${v}`,
        stroke: colour,
        fill: "none",
        opacity: 0.6,
        "stroke-width": 1 + (7 * child.shares[round]) / heaviest,
      });
      const subtree = branch(child, first, depth + 1, round);
      first += leaves(child);
      return [edge, subtree];
    });
    return [
      below,
      svg("rect", { x: x - side / 2, y, width: side, height: side, fill: "#10161f" }),
      set(portrait(sample, node), {
        x: x - side / 2,
        y,
        width: side,
        height: side,
        class: "pixels",
      }),
      svg(
        "text",
        { x, y: y + side + 17, class: depth ? "" : "root" },
        svg("title", {}, node.name),
        depth ? percent(node.shares[round]) : node.name,
      ),
    ];
  };
  const draw = (round) => fill(tree, branch(root, 0, 0, round));
  const view = html("div.scrolls", {}, tree);
  // On a phone the tree is wider than the screen, and its root is in the middle.
  requestAnimationFrame(() => (view.scrollLeft = (view.scrollWidth - view.clientWidth) / 2));
  return [roundSlider(root.children[0].shares.length, draw), view];
};
