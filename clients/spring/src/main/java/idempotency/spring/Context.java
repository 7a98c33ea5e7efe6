package idempotency.spring;

import java.util.Objects;
import java.util.concurrent.Callable;

/**
 * What a thread is working for.
 *
 * @param attempt the request with a key, or null
 * @param isApart whether the thread's commits don't count
 * @param isJob whether the thread is inside {@code once}
 */
record Context(Attempt attempt, boolean isApart, boolean isJob) {
  static final Context NONE = new Context(null, false, false);

  private static final ThreadLocal<Context> CURRENT = new ThreadLocal<>();

  static Context of(Attempt attempt) {
    return new Context(attempt, false, false);
  }

  static Context current() {
    return Objects.requireNonNullElse(CURRENT.get(), NONE);
  }

  /** Makes this the thread's context, and returns the one to put back. */
  Context enter() {
    Context previous = current();
    CURRENT.set(this == NONE ? null : this);
    return previous;
  }

  <E extends Exception> void run(Idempotency.Work<E> work) throws E {
    Context previous = enter();
    try {
      work.run();
    } finally {
      previous.enter();
    }
  }

  <T> T call(Callable<T> task) throws Exception {
    Context previous = enter();
    try {
      return task.call();
    } finally {
      previous.enter();
    }
  }
}
