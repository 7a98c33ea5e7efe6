package idempotency.spring;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Objects;
import java.util.Set;
import java.util.regex.Pattern;

/** Watches one connection, so that no write of a keyed request commits without a spend. */
final class CommitHook implements InvocationHandler {
  /** Marks a connection that is watched, also for the hook of a DataSource that wraps its own. */
  interface Watched extends Connection {}

  private static final String GAP =
      "(?:[\\s(]|--[^\\r\\n]*+|/\\*(?:[^*/]|\\*(?!/)|/(?!\\*))*+\\*/)*+";

  private static final String ALONE = "[^;]*+[;\\s]*+";

  /** One statement that means the same in a transaction as in autocommit. */
  private static final Pattern PLAIN =
      Pattern.compile(
          GAP + "(?:select|insert|update|delete|merge|with|values|table|show|set)\\b" + ALONE,
          Pattern.CASE_INSENSITIVE);

  /** One statement that cannot commit the transaction that it is in. */
  private static final Pattern STAYS =
      Pattern.compile(
          GAP + "(?!commit|end|prepare\\s+transaction|/\\*)" + ALONE, Pattern.CASE_INSENSITIVE);

  /** Stands for the version of a transaction in which no statement of a keyed request was seen. */
  private static final int UNSEEN = -1;

  private final Connection connection;
  private final Connection proxy;

  /** What {@link Attempt#rowVersion} gave at the open transaction's first statement. */
  private int versionAtBegin = UNSEEN;

  private CommitHook(Connection connection) {
    this.connection = connection;
    proxy = proxy(Watched.class, this);
  }

  static Connection watch(Connection connection) {
    return new CommitHook(connection).proxy;
  }

  private static <T> T proxy(Class<T> type, InvocationHandler handler) {
    InvocationHandler withIdentity =
        (self, method, arguments) -> {
          String name = method.getName();
          if (name.equals("equals")) {
            return self == arguments[0];
          }
          if (name.equals("isWrapperFor") && ((Class<?>) arguments[0]).isInstance(self)) {
            return true;
          }
          return name.equals("unwrap") && ((Class<?>) arguments[0]).isInstance(self)
              ? self
              : handler.invoke(self, method, arguments);
        };
    ClassLoader loader = CommitHook.class.getClassLoader();
    return type.cast(Proxy.newProxyInstance(loader, new Class<?>[] {type}, withIdentity));
  }

  /** Returns the attempt whose key a write on this connection must still spend, or null. */
  private Attempt attempt() throws SQLException {
    Context context = Context.current();
    Attempt attempt = context.isApart() ? null : context.attempt();
    return attempt != null && attempt.needsSpend() && !connection.isWrapperFor(Watched.class)
        ? attempt
        : null;
  }

  @Override
  public Object invoke(Object self, Method method, Object[] arguments) throws Throwable {
    switch (method.getName()) {
      case "createStatement", "prepareStatement", "prepareCall" -> {
        String sql = arguments != null && arguments[0] instanceof String text ? text : null;
        Statement statement = (Statement) pass(connection, method, arguments);
        return proxy(method.getReturnType(), (it, call, given) -> on(statement, sql, call, given));
      }
      case "commit" -> {
        commit();
        return null;
      }
      case "setAutoCommit" -> {
        if ((Boolean) arguments[0] && versionAtBegin != UNSEEN && attempt() != null) {
          commit();
        }
      }
      case "rollback" -> {
        if (arguments == null) {
          versionAtBegin = UNSEEN;
        }
      }
      case "unwrap" -> onUnwrap();
      default -> {
        // Nothing else can write.
      }
    }
    return pass(connection, method, arguments);
  }

  private void commit() throws SQLException {
    try {
      Attempt attempt = attempt();
      if (attempt != null && !connection.getAutoCommit() && KeyStore.isPostgres(connection)) {
        attempt.commit(connection, versionAtBegin);
      } else {
        connection.commit();
      }
    } finally {
      versionAtBegin = UNSEEN;
    }
  }

  private void beginTransaction(Attempt attempt) {
    if (versionAtBegin == UNSEEN) {
      versionAtBegin = attempt.rowVersion();
    }
  }

  /** What the driver's own objects do, such as COPY, is seen only by the commit that follows. */
  private void onUnwrap() throws SQLException {
    Attempt attempt = attempt();
    if (attempt != null && connection.getAutoCommit()) {
      attempt.spend();
    } else if (attempt != null) {
      beginTransaction(attempt);
    }
  }

  private Object on(Statement statement, String prepared, Method method, Object[] arguments)
      throws Throwable {
    String name = method.getName();
    if (name.equals("getConnection")) {
      return proxy;
    }
    if (name.equals("unwrap")) {
      onUnwrap();
    }
    Attempt attempt = name.startsWith("execute") || name.equals("addBatch") ? attempt() : null;
    if (attempt == null) {
      return pass(statement, method, arguments);
    }
    String sql = arguments == null ? Objects.toString(prepared, "") : (String) arguments[0];
    if (!KeyStore.isPostgres(connection)) {
      // Only PostgreSQL can be asked whether a transaction wrote.
      if (!sql.stripLeading().regionMatches(true, 0, "select", 0, 6)) {
        attempt.spend();
      }
    } else if (!connection.getAutoCommit()) {
      beginTransaction(attempt);
      if (!STAYS.matcher(sql).matches()) {
        attempt.spend();
      }
    } else if (name.endsWith("Batch")
        || !PLAIN.matcher(sql).matches()
        || statement.getResultSetConcurrency() == ResultSet.CONCUR_UPDATABLE) {
      attempt.spend();
    } else if (!connection.isReadOnly() || canWrite()) {
      beginTransaction(attempt);
      return inOwnTransaction(statement, method, arguments);
    }
    return pass(statement, method, arguments);
  }

  /** By default, the driver lets a read-only connection write in autocommit. */
  private boolean canWrite() throws SQLException {
    try (Statement statement = connection.createStatement()) {
      ResultSet row = statement.executeQuery("SHOW transaction_read_only");
      return row.next() && row.getString(1).equals("off");
    }
  }

  /** Autocommit has no commit to go before, so the statement and the spend share a transaction. */
  private Object inOwnTransaction(Statement statement, Method method, Object[] arguments)
      throws Throwable {
    // In a transaction, a fetch size would make a cursor that the commit closes.
    int fetchSize = statement.getFetchSize();
    statement.setFetchSize(0);
    boolean readOnly = connection.isReadOnly();
    connection.setReadOnly(false);
    connection.setAutoCommit(false);
    try {
      Object result = pass(statement, method, arguments);
      commit();
      return result;
    } catch (SQLException error) {
      // The driver says this after a write has run, which autocommit would have kept.
      if (Set.of("02000", "0100E").contains(String.valueOf(error.getSQLState()))) {
        commit();
      }
      rollBack(connection, error);
      throw error;
    } catch (RuntimeException | Error error) {
      rollBack(connection, error);
      throw error;
    } finally {
      versionAtBegin = UNSEEN;
      if (!connection.isClosed()) {
        connection.setAutoCommit(true);
        connection.setReadOnly(readOnly);
        statement.setFetchSize(fetchSize);
      }
    }
  }

  static void rollBack(Connection connection, Throwable cause) {
    try {
      connection.rollback();
    } catch (SQLException error) {
      cause.addSuppressed(error);
    }
  }

  private static Object pass(Object target, Method method, Object[] arguments) throws Throwable {
    try {
      return method.invoke(target, arguments);
    } catch (InvocationTargetException error) {
      throw error.getCause();
    }
  }
}
