package shop;

import java.util.List;
import java.util.UUID;
import javax.sql.DataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;

/** A new database on the server that the variables PGPORT, PGUSER and PGPASSWORD name. */
record Database(String name) {
  static Database create() {
    Database database = new Database("spring_" + UUID.randomUUID().toString().substring(0, 8));
    new Database("postgres").jdbc().execute("CREATE DATABASE " + database.name);
    database.jdbc().execute("CREATE TABLE item (id serial PRIMARY KEY, mark text UNIQUE)");
    return database;
  }

  String url() {
    return "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/" + name;
  }

  DataSource dataSource() {
    return new DriverManagerDataSource(url(), System.getenv("PGUSER"), System.getenv("PGPASSWORD"));
  }

  JdbcTemplate jdbc() {
    return new JdbcTemplate(dataSource());
  }

  String[] properties() {
    return new String[] {
      "spring.datasource.url=" + url(),
      "spring.datasource.username=${PGUSER}",
      "spring.datasource.password=${PGPASSWORD}",
      "spring.datasource.hikari.maximum-pool-size=5",
      "spring.datasource.hikari.minimum-idle=0",
      "spring.flyway.enabled=false"
    };
  }

  /** Returns what follows the mark, for each row that begins with it. */
  List<String> rows(String mark) {
    String sql = "SELECT substr(mark, ?) FROM item WHERE starts_with(mark, ?) ORDER BY 1";
    return jdbc().queryForList(sql, String.class, mark.length() + 1, mark);
  }
}
