import { fileURLToPath, URL } from "node:url";

// The packages are installed at the top of the repository, above the copy that the test builds.
export default { turbopack: { root: fileURLToPath(new URL("../../../../..", import.meta.url)) }, experimental: { cpus: 1 } };
