// Busboy calls require(), which a bundled ES module lacks. So build.sh puts its code into this module.
export { Busboy } from "@fastify/busboy";
