package idempotency.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Instant;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Predicate;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.function.ThrowingSupplier;

/** One run of a keyed request: its lease, and what is known about spending the key. */
final class Attempt {
  private static final Log log = LogFactory.getLog(Attempt.class);

  /** Asks for the request's key anew. */
  interface Beginning {
    KeyStore.Begun begin() throws SQLException;
  }

  private final KeyStore store;

  private final IdempotencyProperties properties;

  /** Null if the scope names nobody. */
  private final KeyStore.Lease lease;

  private final Beginning again;

  /** Puts the request's changes of the lease's row, and its end, one after the other. */
  private final ReentrantLock lock = new ReentrantLock();

  private final AtomicInteger rowVersion = new AtomicInteger();
  private volatile boolean spent;
  private volatile boolean maybeSpent;
  private volatile boolean gaveProviderKey;
  private volatile boolean ended;
  private volatile Instant watchedUntil = Instant.MIN;
  private volatile Future<?> renewal;

  Attempt(KeyStore store, IdempotencyProperties properties, KeyStore.Lease lease, Beginning again) {
    this.store = store;
    this.properties = properties;
    this.lease = lease;
    this.again = again;
  }

  boolean needsSpend() {
    return !spent && (!ended || Instant.now().isBefore(watchedUntil));
  }

  /** Counts the changes of the lease's row. */
  int rowVersion() {
    return rowVersion.get();
  }

  /** Tells whether even a failure of this request may have to be stored. */
  boolean hasEffects() {
    return maybeSpent || gaveProviderKey;
  }

  /** Renews at every third of the lease, but not for good, since the owner may hang. */
  void keepRenewing(ScheduledExecutorService timer) {
    long period = properties.lease().toNanos() / 3;
    long start = System.nanoTime();
    Runnable renew =
        () -> {
          if (System.nanoTime() - start >= properties.renewFor().toNanos()) {
            renewal.cancel(false);
          } else if (lock.tryLock()) {
            try {
              if (!ended) {
                store.renew(lease);
              }
            } catch (SQLException error) {
              log.warn("A lease could not be renewed", error);
            } finally {
              rowVersion.incrementAndGet();
              lock.unlock();
            }
          }
        };
    renewal = timer.scheduleWithFixedDelay(renew, period, period, TimeUnit.NANOSECONDS);
  }

  /** Commits a transaction of the application's on PostgreSQL, and spends the key if it wrote. */
  void commit(Connection connection, int versionAtBegin) throws SQLException {
    inTurn(
        () -> {
          boolean spending = needsSpend() && spendBeforeCommit(connection, versionAtBegin);
          connection.commit();
          spent |= spending;
        });
  }

  private boolean spendBeforeCommit(Connection connection, int versionAtBegin) throws SQLException {
    try {
      if (lease != null
          && !ended
          && store.isReachedBy(connection)
          && (versionAtBegin == rowVersion.get() || store.seesLatestRow(connection))) {
        boolean spending = store.spendIn(connection, lease);
        maybeSpent |= spending;
        return spending;
      }
      if (store.hasWritten(connection)) {
        spend();
      }
    } catch (SQLException error) {
      // A transaction that has already failed gets the usual answer to its commit.
      if (!"25P02".equals(error.getSQLState())) {
        CommitHook.rollBack(connection, error);
        throw error;
      }
    }
    return false;
  }

  /** Spends the key at once, in a transaction of its own. */
  void spend() throws SQLException {
    inTurn(
        () -> {
          if (needsSpend()) {
            requireScope();
            maybeSpent = true;
            if (ended) {
              spendLate();
            } else {
              store.spend(lease);
            }
            spent = true;
          }
        });
  }

  /** A timeout has freed the key while the work went on. Either that work runs, or a retry does. */
  private void spendLate() throws SQLException {
    KeyStore.Begun begun = again.begin();
    if (!begun.outcome().equals("new")) {
      throw new SQLException("the request has ended, and a retry has taken its key", "ID003");
    }
    store.spend(begun.lease());
    store.release(begun.lease());
  }

  String providerKey(String name) throws SQLException {
    requireScope();
    inTurn(
        () -> {
          if (!gaveProviderKey && !ended) {
            store.extend(lease);
            rowVersion.incrementAndGet();
            gaveProviderKey = true;
          }
        });
    byte[] text = Json.compact(List.of(lease.scope(), lease.key(), name)).getBytes(UTF_8);
    byte[] hash =
        ThrowingSupplier.of(() -> MessageDigest.getInstance("SHA-256")).get().digest(text);
    hash[6] = (byte) (hash[6] & 0x0f | 0x80);
    hash[8] = (byte) (hash[8] & 0x3f | 0x80);
    ByteBuffer bits = ByteBuffer.wrap(hash);
    return new UUID(bits.getLong(), bits.getLong()).toString();
  }

  private void requireScope() throws SQLException {
    if (lease == null) {
      SQLException refusal =
          new SQLException(
              "this request has an idempotency key, but its scope names nobody, so it may not"
                  + " write: authenticate it before the filter, define a ScopeResolver bean, or set"
                  + " idempotency.anonymous-scope or idempotency.skip");
      // An application's catch-all would hide the cure.
      log.warn(refusal.getMessage());
      throw refusal;
    }
  }

  /** The wait has a limit, because the server cannot see a deadlock through this lock. */
  private void inTurn(Idempotency.Work<SQLException> work) throws SQLException {
    boolean locked = false;
    try {
      locked = lock.tryLock() || lock.tryLock(5, TimeUnit.SECONDS);
    } catch (InterruptedException interrupt) {
      Thread.currentThread().interrupt();
    }
    try {
      work.run();
    } finally {
      if (locked) {
        lock.unlock();
      }
    }
  }

  /**
   * Waits for a spend in flight, and then stores the answer or gives up the key. The answer is null
   * if it is unknown. Returns the outcome.
   */
  String end(Answer answer, int status, Predicate<Answer> isFinal) {
    if (renewal != null) {
      renewal.cancel(false);
    }
    lock.lock();
    try {
      ended = true;
      if (status >= 500 || status == 408) {
        watchedUntil = Instant.now().plus(properties.lease());
      }
      return lease == null || !storeOrGiveUp(answer, isFinal) ? "rolled_back" : "new";
    } finally {
      lock.unlock();
    }
  }

  /** A client follows a 307 or 308 with the same key. */
  private static boolean isSuccess(int status) {
    return status < 400 && status != 307 && status != 308;
  }

  private boolean storeOrGiveUp(Answer answer, Predicate<Answer> isFinal) {
    try {
      boolean keep =
          spent
              || answer != null
                  && (isSuccess(answer.status()) || gaveProviderKey)
                  && isFinal.test(answer);
      // A provider may know the key, also from an earlier attempt, so its request must stay.
      if (!keep && !gaveProviderKey && lease.attempt() == 1) {
        if (store.forget(lease)) {
          return false;
        }
        // The answer to a commit was lost, and the database knows that it took effect.
        keep = maybeSpent;
      }
      if (keep && answer != null) {
        store.finish(lease, answer);
        spent = true;
        return true;
      }
      if (keep) {
        log.error("A response is too large or was cut off, so a retry gets \"interrupted\"");
      }
    } catch (SQLException | RuntimeException error) {
      log.error("The response of a request with an idempotency key could not be stored", error);
    }
    try {
      store.release(lease);
    } catch (SQLException error) {
      log.warn("A lease could not be released, and will run out", error);
    }
    return false;
  }
}
