// Numbers at a glance.

export function short(number) {
  let power = 0;
  for (; number >= 999.5; power++) number /= 1000;
  return Number(number.toPrecision(3)) + " kMGTPE"[power].trim();
}

export const whole = (number) => number.toLocaleString("en");

export const percent = (share) => `${(share * 100).toFixed(1)}%`;

export function age(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const units = [[86400, "d"], [3600, "h"], [60, "m"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return Math.floor(seconds / length) + unit;
}
