// service.ts FRAMEWORK ORM: the service of clients/suite/middleware.md, as a process.
import { listen } from "../../../suite/src/http.ts";
import { applicationOn } from "./application.ts";
import type { Framework } from "./framework.ts";
import type { Orm } from "./orm.ts";

const [framework, orm] = (await Promise.all([import(`./frameworks/${process.argv[2]}.ts`), import(`./orms/${process.argv[3]}.ts`)])) as
  [Framework, { default: Orm }];
const { url } = await listen(await framework.mount(applicationOn(orm.default, framework.without), orm.default.source));
console.log("port", new URL(url).port);
