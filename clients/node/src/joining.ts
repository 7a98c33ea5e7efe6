// A node-postgres whose queries join the key's transaction, for applications that never see `db`.
export { apart } from "./database/context.ts";
export { joining } from "./joining/driver.ts";
export { joiningPrisma } from "./joining/prisma.ts";
