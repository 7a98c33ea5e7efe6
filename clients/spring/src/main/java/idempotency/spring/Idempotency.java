package idempotency.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.SQLException;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.springframework.jdbc.UncategorizedSQLException;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionException;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/**
 * What an application calls. The static methods concern the current request, and do nothing outside
 * one with a key. The bean of this class guards work that has no request.
 */
public final class Idempotency {
  /**
   * Code that may throw a checked exception.
   *
   * @param <E> what it may throw
   */
  @FunctionalInterface
  public interface Work<E extends Exception> {
    /** Runs the code. */
    void run() throws E;
  }

  private final KeyStore store;
  private final DataSource dataSource;
  private final Supplier<PlatformTransactionManager> transactions;
  private final Json json;

  Idempotency(
      KeyStore store,
      DataSource dataSource,
      Supplier<PlatformTransactionManager> transactions,
      Json json) {
    this.store = store;
    this.dataSource = dataSource;
    this.transactions = transactions;
    this.json = json;
  }

  /**
   * Returns the key for a call to a provider, which is the same in every attempt of this request.
   * Outside a request with a key, it returns null.
   */
  public static String providerKey(String name) {
    Assert.hasText(name, "a provider's key needs a name");
    Attempt attempt = attempt();
    try {
      return attempt == null ? null : attempt.providerKey(name);
    } catch (SQLException error) {
      throw new UncategorizedSQLException("Idempotency.providerKey", null, error);
    }
  }

  /** Spends the key at once. Call it before an action that must not repeat, such as an email. */
  public static void spend() {
    Attempt attempt = attempt();
    try {
      if (attempt != null) {
        attempt.spend();
      }
    } catch (SQLException error) {
      throw new UncategorizedSQLException("Idempotency.spend", null, error);
    }
  }

  private static Attempt attempt() {
    Context context = Context.current();
    Assert.state(
        context.attempt() != null || !context.isJob(),
        "providerKey and spend need a request's lease, and once has none: give the provider a key"
            + " that you make of the job's own");
    return context.attempt();
  }

  /** Runs code whose commits don't count as the request's work, such as a request log. */
  public static <E extends Exception> void apart(Work<E> work) throws E {
    Context context = Context.current();
    new Context(context.attempt(), true, context.isJob()).run(work);
  }

  /** Returns a task that belongs to the current request, on whichever thread it runs. */
  public static Runnable carry(Runnable task) {
    Context context = Context.current();
    return () -> context.run(task::run);
  }

  /**
   * Runs the work unless the key has been used, and returns whether it ran. The key and the work
   * share the caller's transaction, or a new one. Any exception rolls both back.
   *
   * @param request what a repeat must have too, compared as JSON, or null
   * @throws KeyReusedException if the key was used with another request
   */
  public <E extends Exception> boolean once(String scope, String key, Object request, Work<E> work)
      throws E {
    for (String text : new String[] {scope, key}) {
      // The driver would send an unpaired surrogate as "?", so that two keys would be one.
      Assert.isTrue(
          text != null && UTF_8.newEncoder().canEncode(text),
          "the scope and the key must not be null, or have an unpaired surrogate");
    }
    String value = request == null ? null : json.write(request);
    PlatformTransactionManager manager = transactions.get();
    TransactionStatus transaction = manager.getTransaction(TransactionDefinition.withDefaults());
    boolean first;
    try {
      first = claim(scope, key, value);
      if (first) {
        Context context = Context.current();
        new Context(context.attempt(), context.isApart(), true).run(work);
      }
    } catch (Throwable error) {
      try {
        manager.rollback(transaction);
      } catch (TransactionException failed) {
        error.addSuppressed(failed);
      }
      throw error;
    }
    manager.commit(transaction);
    return first;
  }

  private boolean claim(String scope, String key, String request) {
    // It is asked first, because JdbcTemplate binds a connection of its own to any transaction.
    boolean bound = TransactionSynchronizationManager.hasResource(dataSource);
    ConnectionCallback<Boolean> claim =
        connection -> {
          Assert.state(
              bound && !connection.getAutoCommit(),
              "once needs a transaction manager that controls the application's DataSource");
          try {
            return store.once(connection, scope, key, request);
          } catch (SQLException error) {
            if ("ID001".equals(error.getSQLState())) {
              throw new KeyReusedException(error);
            }
            throw error;
          }
        };
    return new JdbcTemplate(dataSource).execute(claim);
  }
}
