package idempotency.spring;

/** A bean that gives refusals the error format of your API. */
@FunctionalInterface
public interface ProblemFormatter {
  /** Returns the response to send in place of {@code application/problem+json}. */
  Answer format(Problem problem);
}
