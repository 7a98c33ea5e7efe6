package shop;

import idempotency.spring.Idempotency;
import java.util.concurrent.CompletableFuture;
import org.springframework.scheduling.annotation.Async;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.event.TransactionalEventListener;

/** Spring's annotations, around whatever a route passes. */
@Service
class Transactions {
  @Transactional
  public <E extends Exception> void required(Idempotency.Work<E> work) throws E {
    work.run();
  }

  @Transactional(propagation = Propagation.REQUIRES_NEW)
  public void requiresNew(Runnable work) {
    work.run();
  }

  @Transactional(noRollbackFor = IllegalStateException.class)
  public void noRollbackFor(Runnable work) {
    work.run();
  }

  @Transactional(readOnly = true)
  public void readOnly(Runnable work) {
    work.run();
  }

  @Transactional(isolation = Isolation.SERIALIZABLE)
  public void serializable(Runnable work) {
    work.run();
  }

  @TransactionalEventListener
  @Transactional(propagation = Propagation.REQUIRES_NEW)
  public void afterCommit(Event event) {
    event.work().run();
  }

  @Async
  public CompletableFuture<Void> async(Runnable work) {
    work.run();
    return CompletableFuture.completedFuture(null);
  }

  record Event(Runnable work) {}
}
