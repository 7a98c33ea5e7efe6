import { cpSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";

export const here = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

/** Makes an empty folder in which the package is installed, so that it finds that folder's frameworks. */
export function freshProject(folder: string): string {
  rmSync(folder, { recursive: true, force: true });
  for (const name of ["package.json", "dist"]) {
    cpSync(here(`../../${name}`), `${folder}/node_modules/idempotency-pg/${name}`, { recursive: true });
  }
  return folder;
}
