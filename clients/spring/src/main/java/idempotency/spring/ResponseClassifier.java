package idempotency.spring;

/** A bean that recognizes a failure behind a successful status, such as a GraphQL error. */
@FunctionalInterface
public interface ResponseClassifier {
  /** Returns false to let a retry run again. It is not asked once a write has committed. */
  boolean isFinal(Answer response);
}
