import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.Scanner;
import java.util.UUID;

/** Puts Pay.java at the command of test_drivers.py. */
final class Adapter {
  private static Connection connect() throws SQLException {
    String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/"
        + System.getenv("PGDATABASE");
    return DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"));
  }

  private static String obey(Connection db, String[] words) throws SQLException {
    if (words[0].equals("pay")) {
      Pay.Answer answer = Pay.pay(db, words[1], words[2], Long.parseLong(words[3]));
      return answer.outcome() + "\t" + answer.response();
    }
    try (Connection fresh = connect()) {
      if (words[0].equals("autocommit")) {
        Pay.query(fresh, "SELECT idem_begin('autocommit')");
      } else if (words[0].equals("uncast")) {
        Pay.query(fresh, "SELECT idem_once('uncast', ?)", "{}");
      } else if (words[0].equals("cast")) {
        Pay.query(fresh,
            "SELECT idem_once('cast', ttl => ?::interval), idem_release('cast', token => ?::uuid)",
            "1 hour", UUID.randomUUID().toString());
      }
    }
    return "done";
  }

  public static void main(String[] arguments) throws SQLException {
    try (Connection db = connect(); Scanner in = new Scanner(System.in, StandardCharsets.UTF_8)) {
      while (in.hasNextLine()) {
        try {
          System.out.println(obey(db, in.nextLine().split("\t")));
        } catch (SQLException error) {
          System.out.println("error\t" + error.getSQLState());
        }
      }
    }
  }
}
