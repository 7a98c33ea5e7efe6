// Progress goes to standard error: one line that is redrawn on a terminal, a line now and then in a log.

const LOG_INTERVAL_MS = 5_000;

let lastActivity = "";
let loggedAt = 0;

export function showProgress(activity: string, done: number, total: number): void {
  const line = `   ${activity}: ${Math.floor((100 * done) / total)}%`;

  if (process.stderr.isTTY) {
    process.stderr.write(`\r\x1b[K${done < total ? line : ""}`);
  } else if (activity !== lastActivity || performance.now() - loggedAt > LOG_INTERVAL_MS) {
    console.error(line);
    lastActivity = activity;
    loggedAt = performance.now();
  }
}
