// The variables PGHOST, PGUSER and PGDATABASE name the database.
export default { client: "pg", connection: {} };
