package idempotency.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.zaxxer.hikari.HikariConfigMXBean;
import com.zaxxer.hikari.HikariDataSource;
import java.io.IOException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.SQLWarning;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import javax.sql.DataSource;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.boot.jdbc.DataSourceUnwrapper;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.Assert;

/** The database that has the keys, and the calls of its SQL API. */
final class KeyStore implements AutoCloseable {
  /** The name of a bean that replaces the starter's own pool. */
  static final String POOL_BEAN = "idempotencyDataSource";

  private static final Log log = LogFactory.getLog(KeyStore.class);

  private static final String FIND_FUNCTIONS =
      """
      SELECT pronamespace::regnamespace::text, lanname <> 'c'
      FROM pg_catalog.pg_proc
        JOIN pg_catalog.pg_language ON pg_language.oid = prolang
        JOIN pg_catalog.pg_namespace ON nspowner = proowner AND nspname = 'idempotency'
      WHERE proname = 'idem_spend' ORDER BY pg_proc.oid LIMIT 1
      """;

  record Lease(String key, String scope, UUID token, int attempt) {}

  /** What {@code idem_begin} answered, with the lease of a new key or the response of a replay. */
  record Begun(String outcome, Lease lease, Answer answer) {}

  private interface RowReader<T> {
    T read(ResultSet row) throws SQLException;
  }

  private final DataSource pool;
  private final boolean ownsPool;
  private final IdempotencyProperties properties;
  private final Json json;
  private String address;
  private String schema;
  private boolean portable;

  KeyStore(DataSource application, DataSource given, IdempotencyProperties properties, Json json) {
    this.properties = properties;
    this.json = json;
    ownsPool = given == null;
    pool = ownsPool ? poolLike(application) : given;
  }

  /** The application may fill its pool with requests that each wait for a call on their lease. */
  private DataSource poolLike(DataSource application) {
    HikariDataSource hikari =
        DataSourceUnwrapper.unwrap(application, HikariConfigMXBean.class, HikariDataSource.class);
    Assert.state(
        hikari != null,
        "idempotency keeps its leases on a copy of the application's Hikari pool, and found none:"
            + " define a second pool as the bean "
            + POOL_BEAN);
    HikariDataSource copy = new HikariDataSource();
    hikari.copyStateTo(copy);
    copy.setPoolName("idempotency");
    copy.setMinimumIdle(1);
    copy.setMaximumPoolSize(properties.poolSize());
    copy.setConnectionTimeout(properties.timeout().toMillis());
    copy.setRegisterMbeans(false);
    return copy;
  }

  /** Installs the functions if that is wanted, and finds them. */
  void prepare() throws SQLException, IOException {
    try (Connection connection = pool.getConnection();
        Statement statement = connection.createStatement()) {
      String product = connection.getMetaData().getDatabaseProductName();
      Assert.state(
          isPostgres(connection),
          "idempotency needs PostgreSQL, but the DataSource leads to "
              + product
              + ": set idempotency.enabled=false where the application runs without it");
      address = addressOf(connection);
      connection.setAutoCommit(true);
      SQLException refusal = properties.install() ? install(statement) : null;
      ResultSet row = statement.executeQuery(FIND_FUNCTIONS);
      if (!row.next()) {
        throw new IllegalStateException(
            "the database lacks the SQL functions of idempotency 0.4.0: install or upgrade them"
                + " with a migration, or as a role that may, with idempotency.install=true",
            refusal);
      }
      schema = row.getString(1);
      portable = row.getBoolean(2);
      row = statement.executeQuery("SELECT has_schema_privilege('idempotency', 'USAGE'), user");
      row.next();
      Assert.state(
          row.getBoolean(1),
          "idempotency needs: GRANT USAGE ON SCHEMA idempotency TO " + row.getString(2));
    }
  }

  /** Returns the database's refusal, which does not matter if the functions are there. */
  private static SQLException install(Statement statement) throws IOException {
    try {
      statement.execute(
          new ClassPathResource("install.sql", KeyStore.class).getContentAsString(UTF_8));
      for (SQLWarning note = statement.getWarnings(); note != null; note = note.getNextWarning()) {
        if ("01000".equals(note.getSQLState())) {
          log.warn(note.getMessage());
        }
      }
      return null;
    } catch (SQLException refusal) {
      log.debug("The SQL functions were not installed", refusal);
      return refusal;
    }
  }

  static boolean isPostgres(Connection connection) throws SQLException {
    return connection.getMetaData().getDatabaseProductName().equals("PostgreSQL");
  }

  private static String addressOf(Connection connection) throws SQLException {
    return connection.getMetaData().getURL().split("\\?")[0];
  }

  boolean isReachedBy(Connection connection) throws SQLException {
    return address.equals(addressOf(connection));
  }

  /** Above READ COMMITTED, the portable edition cannot spend a lease that changed meanwhile. */
  boolean seesLatestRow(Connection connection) throws SQLException {
    return !portable
        || ask(connection, "SELECT pg_catalog.current_setting('transaction_isolation') ^@ 'read'");
  }

  /** The lease's commit need not wait for the disk: if it is lost, the spend fails. */
  Begun begin(String key, String scope, String request, byte[] body) throws SQLException {
    return call(
        "SELECT *, CASE outcome WHEN 'new'"
            + " THEN pg_catalog.set_config('synchronous_commit', 'off', true) END"
            + " FROM idem_begin(?, ?::jsonb, ?, ?::interval, '0', ?::interval, ?)",
        row -> {
          String headers = Objects.toString(row.getString("response"), "null");
          Integer status = row.getObject("response_status", Integer.class);
          return new Begun(
              row.getString("outcome"),
              new Lease(key, scope, row.getObject("token", UUID.class), row.getInt("attempt")),
              Answer.of(
                  status == null ? 200 : status,
                  json.read(headers),
                  row.getBytes("response_body")));
        },
        key,
        request,
        scope,
        properties.ttl(),
        properties.lease(),
        body);
  }

  void renew(Lease lease) throws SQLException {
    call(lease, "idem_checkpoint", ", lease => ?::interval", properties.lease());
  }

  void extend(Lease lease) throws SQLException {
    call(lease, "idem_extend", ", ttl => ?::interval", properties.providerTtl());
  }

  void spend(Lease lease) throws SQLException {
    call(lease, "idem_spend", ", force => true");
  }

  void finish(Lease lease, Answer answer) throws SQLException {
    call(
        "SELECT true FROM idem_finish(?, ?::jsonb, ?, ?, ?, ?)",
        row -> null,
        lease.key(),
        Json.compact(answer.pairs()),
        lease.scope(),
        answer.status(),
        answer.body(),
        lease.token());
  }

  void release(Lease lease) throws SQLException {
    call(lease, "idem_release", "");
  }

  boolean forget(Lease lease) throws SQLException {
    return call(lease, "idem_forget", "");
  }

  /** Spends the key in the application's transaction, if that has written. */
  boolean spendIn(Connection connection, Lease lease) throws SQLException {
    return ask(connection, "SELECT idem_spend(?, ?, ?)", lease.key(), lease.scope(), lease.token());
  }

  boolean hasWritten(Connection connection) throws SQLException {
    return ask(connection, "SELECT pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL");
  }

  boolean once(Connection connection, String scope, String key, String request)
      throws SQLException {
    String sql = "SELECT idem_once(?, ?::jsonb, ?, ?::interval)";
    return ask(connection, sql, key, request, scope, properties.ttl());
  }

  private boolean ask(Connection connection, String sql, Object... values) throws SQLException {
    return query(connection, sql, row -> row.getBoolean(1), values);
  }

  /** Returns whether the function gave true. */
  private boolean call(Lease lease, String function, String more, Object... values)
      throws SQLException {
    List<Object> all = new ArrayList<>(List.of(lease.key(), lease.scope(), lease.token()));
    all.addAll(List.of(values));
    String call = function + "(?, scope => ?, token => ?" + more + ")";
    return call("SELECT " + call, row -> Boolean.TRUE.equals(row.getObject(1)), all.toArray());
  }

  /** One round trip, in a transaction, so that no proxy takes the call for a read. */
  private <T> T call(String sql, RowReader<T> reader, Object... values) throws SQLException {
    // The pool may take its connections from a bean whose commits are watched.
    Context previous = Context.NONE.enter();
    try (Connection connection = pool.getConnection()) {
      connection.setNetworkTimeout(Runnable::run, (int) properties.timeout().toMillis());
      connection.setAutoCommit(false);
      try {
        String level = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ";
        return query(connection, level + sql + "; COMMIT", reader, values);
      } finally {
        if (!connection.isClosed()) {
          connection.rollback();
        }
      }
    } finally {
      previous.enter();
    }
  }

  /** Names the function's schema, since the application may have changed its search_path. */
  private <T> T query(Connection connection, String sql, RowReader<T> reader, Object... values)
      throws SQLException {
    try (PreparedStatement statement =
        connection.prepareStatement(sql.replace(" idem_", " " + schema + ".idem_"))) {
      for (int index = 0; index < values.length; index++) {
        Object value = values[index];
        if (value == null || value instanceof Duration) {
          // With a null of no type, the driver would split the call into two round trips.
          statement.setString(index + 1, Objects.toString(value, null));
        } else {
          statement.setObject(index + 1, value);
        }
      }
      if (!statement.execute()) {
        statement.getMoreResults();
      }
      ResultSet row = statement.getResultSet();
      row.next();
      return reader.read(row);
    }
  }

  @Override
  public void close() {
    if (ownsPool) {
      ((HikariDataSource) pool).close();
    }
  }
}
