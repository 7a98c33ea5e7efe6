import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;

/** A guarded payment with JDBC. */
final class Pay {
  /** The outcome is new, replay, in_progress or mismatch, and the response is JSON. */
  record Answer(String outcome, String response) {}

  static Answer pay(Connection db, String user, String key, long amount) throws SQLException {
    String scope = "pay:" + user;
    db.setAutoCommit(false);
    try {
      String[] row = query(db, "SELECT outcome, response FROM idem_begin(?, ?::jsonb, scope => ?)",
          key, "{\"amount\": " + amount + "}", scope);
      if (row[0].equals("new")) {
        String id = query(db, "INSERT INTO payments (user_id, amount) VALUES (?, ?) RETURNING id",
            user, amount)[0];
        row = query(db, "SELECT outcome, response FROM idem_finish(?, ?::jsonb, scope => ?)",
            key, "{\"payment_id\": \"" + id + "\"}", scope);
      }
      db.commit();
      return new Answer(row[0], row[1]);
    } catch (SQLException error) {
      if ("ID001".equals(error.getSQLState())) {
        return new Answer("mismatch", null);
      }
      throw error;
    } finally {
      // After any exception; after the commit it does nothing.
      db.rollback();
    }
  }

  /** Runs a statement that returns one row. */
  static String[] query(Connection db, String sql, Object... values) throws SQLException {
    try (PreparedStatement statement = db.prepareStatement(sql)) {
      for (int i = 0; i < values.length; i++) {
        statement.setObject(i + 1, values[i]);
      }
      ResultSet result = statement.executeQuery();
      result.next();
      String[] row = new String[result.getMetaData().getColumnCount()];
      for (int i = 0; i < row.length; i++) {
        row[i] = result.getString(i + 1);
      }
      return row;
    }
  }
}
