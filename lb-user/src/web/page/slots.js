// The picture of a slot table. Each backend's slots lie together, so that its area is its share,
// and those that are moving stand out, striped with the colour of the backend that they leave.

const COLUMNS = 128;
const GOLDEN_ANGLE = 137.5;

export function colour(position) {
  return position === null ? "#8888" : `oklch(68% 0.14 ${(255 + position * GOLDEN_ANGLE) % 360})`;
}

export function drawSlots(canvas, { owners, moving, held }) {
  const cells = owners.map((owner) => ({ owner, previous: undefined, isHeld: false }));
  moving.forEach(([cell, previous]) => (cells[cell].previous = previous));
  held.forEach((cell) => (cells[cell].isHeld = true));
  const rank = (position) => position ?? -1;
  cells.sort((a, b) =>
    rank(a.owner) - rank(b.owner) || rank(a.previous) - rank(b.previous) || a.isHeld - b.isHeld);

  const columns = Math.min(COLUMNS, Math.ceil(2 * Math.sqrt(cells.length)));
  const rows = Math.ceil(cells.length / columns);
  [canvas.width, canvas.height] = [columns, rows];
  const context = canvas.getContext("2d");
  cells.forEach(({ owner, previous, isHeld }, index) => {
    const [x, y] = [Math.floor(index / rows), index % rows];
    const isStripe = previous !== undefined && (x + y) % 4 < 2;
    context.globalAlpha = isHeld ? 0.55 : 1;
    context.fillStyle = colour(isStripe ? previous : owner);
    context.fillRect(x, y, 1, 1);
  });
}
