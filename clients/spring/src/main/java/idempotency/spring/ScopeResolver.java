package idempotency.spring;

import jakarta.servlet.http.HttpServletRequest;

/** A bean that names the user of a request, in place of the principal's name. */
@FunctionalInterface
public interface ScopeResolver {
  /** Returns the user, who gets keys of their own, or null for a request that may not write. */
  String scope(HttpServletRequest request);
}
