package idempotency.spring;

import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Set;
import org.springframework.core.Ordered;
import org.springframework.util.AntPathMatcher;
import org.springframework.util.PathMatcher;
import org.springframework.web.filter.OncePerRequestFilter;
import org.springframework.web.util.UrlPathHelper;

/** Chooses the requests to guard, before a filter such as that against CSRF can use up a form. */
final class KeepBodyFilter extends OncePerRequestFilter implements Ordered {
  /** The attribute that has the {@link KeptRequest}. */
  static final String KEPT = KeptRequest.class.getName();

  private static final Set<String> SAFE = Set.of("GET", "HEAD", "OPTIONS");
  private static final PathMatcher PATHS = new AntPathMatcher();

  private final IdempotencyProperties properties;
  private final boolean hasKeyResolver;

  KeepBodyFilter(IdempotencyProperties properties, boolean hasKeyResolver) {
    this.properties = properties;
    this.hasKeyResolver = hasKeyResolver;
  }

  /** It comes right after the filter that sets the character encoding. */
  @Override
  public int getOrder() {
    return HIGHEST_PRECEDENCE + 1;
  }

  @Override
  protected boolean shouldNotFilter(HttpServletRequest request) {
    boolean keyed = hasKeyResolver || request.getHeader(properties.header()) != null;
    if (SAFE.contains(request.getMethod()) || !keyed && !properties.required()) {
      return true;
    }
    String path = UrlPathHelper.defaultInstance.getPathWithinApplication(request);
    return properties.skip().stream().anyMatch(pattern -> PATHS.match(pattern, path));
  }

  @Override
  protected void doFilterInternal(
      HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    KeptRequest kept = new KeptRequest(request, (int) properties.maxBody().toBytes());
    request.setAttribute(KEPT, kept);
    chain.doFilter(kept, response);
  }
}
