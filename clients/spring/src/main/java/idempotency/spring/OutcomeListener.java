package idempotency.spring;

/** A bean that hears what became of each request with a valid key. There may be several. */
@FunctionalInterface
public interface OutcomeListener {
  /** Is called before the response ends. An exception is logged, and changes nothing. */
  void onOutcome(Outcome outcome);

  /**
   * What became of a request.
   *
   * @param name new, replay, in_progress, reused, interrupted, or rolled_back for any other end
   *     that stored nothing
   * @param key the key
   * @param scope the scope, or null if it names nobody
   * @param method the HTTP method
   * @param path the path as it was sent
   * @param status the status of the response
   */
  record Outcome(String name, String key, String scope, String method, String path, int status) {}
}
