// Every ORM in the comparison, and the remaining frameworks in the cases that depend on a framework.
import { suiteOn } from "./stacks.ts";

suiteOn("nest", "typeorm", "C", ["comparison", "rules", "format", "options"]);
suiteOn("hono", "drizzle", "portable", ["comparison", "rules", "format"], { postgresJs: "postgres" });
suiteOn("fetch", "prisma", "portable", ["comparison", "rules", "format"]);
suiteOn("express", "sequelize", "C", ["comparison"]);
suiteOn("express", "knex", "portable", ["comparison"]);
suiteOn("express", "mikro-orm", "C", ["comparison"]);
suiteOn("hono", "kysely", "C", ["comparison"]);
suiteOn("hono", "drizzle", "C", ["comparison"]);
suiteOn("hono", "postgres", "portable", ["comparison"], { postgresJs: "postgres3" });
