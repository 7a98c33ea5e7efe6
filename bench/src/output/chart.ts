// A bar chart in SVG: a bar to each median, and a line between its quartiles.
import { median, quantile } from "../statistics.ts";
import { format } from "./format.ts";

export interface Chart {
  title: string;
  decimals: number;
  groups: { title: string; bars: { name: string; series: number[] }[] }[];
}

const OUR_CONTENDERS = ["idem", "portable"];

const WIDTH = 720;
const MARGIN = 16;
const LINE_HEIGHT = 26;
const BAR_HEIGHT = 18;
const BARS_START = 100;
const LONGEST_BAR = 530;

function text(x: number, y: number, content: string, attributes = ""): string {
  return `<text x="${x}" y="${y}" dominant-baseline="central"${attributes}>${content}</text>`;
}

export function toSvg(chart: Chart): string {
  const largest = Math.max(...chart.groups.flatMap(({ bars }) => bars.map(({ series }) => quantile(series, 0.75))));
  const length = (value: number): number => Math.round((LONGEST_BAR * Math.max(value, 0)) / largest);
  let y = LINE_HEIGHT;
  const shapes = [text(MARGIN, y, chart.title, ' font-size="16" font-weight="bold"')];

  for (const group of chart.groups) {
    y += 1.5 * LINE_HEIGHT;
    shapes.push(text(MARGIN, y, group.title, ' font-weight="bold"'));
    for (const { name, series } of group.bars) {
      const value = median(series);
      const low = BARS_START + length(quantile(series, 0.25));
      const high = BARS_START + length(quantile(series, 0.75));
      y += LINE_HEIGHT;
      shapes.push(
        text(BARS_START - 10, y, name, ' text-anchor="end"'),
        `<rect x="${BARS_START}" y="${y - BAR_HEIGHT / 2}" width="${length(value)}" height="${BAR_HEIGHT}" ` +
          `fill="${OUR_CONTENDERS.includes(name) ? "#3d8bd4" : "#c3cad2"}"/>`,
        `<path d="M${low} ${y}H${high}" stroke="#1f2328"/>`,
        text(high + 8, y, format(value, chart.decimals)),
      );
    }
  }

  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + LINE_HEIGHT}" ` +
      `viewBox="0 0 ${WIDTH} ${y + LINE_HEIGHT}" font-family="sans-serif" font-size="13" fill="#1f2328">`,
    `<title>${chart.title}</title>`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...shapes,
    "</svg>\n",
  ].join("\n");
}
