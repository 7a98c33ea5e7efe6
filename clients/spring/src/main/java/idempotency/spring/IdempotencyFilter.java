package idempotency.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import idempotency.spring.OutcomeListener.Outcome;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.security.Principal;
import java.sql.SQLException;
import java.util.List;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.ObjIntConsumer;
import java.util.regex.Pattern;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.core.Ordered;
import org.springframework.core.io.InputStreamSource;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.web.filter.OncePerRequestFilter;

/** Takes a request's key after authentication, and then refuses, replays or runs the request. */
final class IdempotencyFilter extends OncePerRequestFilter implements Ordered {
  static final String REPLAYED = "Idempotent-Replayed";

  /** A scope that was made of a missing value, which every such user would share. */
  private static final Pattern NOBODY =
      Pattern.compile("(?:^|[:/|])(?:null|anonymousUser)(?:$|[:/|])");

  private final KeyStore store;
  private final IdempotencyProperties properties;
  private final Json json;
  private final ScopeResolver scopes;
  private final KeyResolver keys;
  private final RequestResolver requests;
  private final ResponseClassifier responses;
  private final ProblemFormatter problems;
  private final List<OutcomeListener> listeners;
  private final MvcCors cors;
  private final ScheduledThreadPoolExecutor timer;

  IdempotencyFilter(
      KeyStore store, IdempotencyProperties properties, Json json, BeanFactory beans) {
    this.store = store;
    this.properties = properties;
    this.json = json;
    scopes = bean(beans, ScopeResolver.class, IdempotencyFilter::principalName);
    keys = bean(beans, KeyResolver.class, (request, body) -> null);
    requests = bean(beans, RequestResolver.class, (request, body) -> null);
    responses = bean(beans, ResponseClassifier.class, response -> true);
    problems = bean(beans, ProblemFormatter.class, Problem::toProblemJson);
    listeners = beans.getBeanProvider(OutcomeListener.class).orderedStream().toList();
    cors = new MvcCors(beans);

    CustomizableThreadFactory threads = new CustomizableThreadFactory("idempotency-");
    threads.setDaemon(true);
    timer = new ScheduledThreadPoolExecutor(properties.poolSize(), threads);
    timer.setRemoveOnCancelPolicy(true);
  }

  private static <T> T bean(BeanFactory beans, Class<T> type, T otherwise) {
    return beans.getBeanProvider(type).getIfAvailable(() -> otherwise);
  }

  private static String principalName(HttpServletRequest request) {
    Principal principal = request.getUserPrincipal();
    return principal == null ? null : principal.getName();
  }

  @Override
  public int getOrder() {
    return properties.filterOrder();
  }

  @Override
  public void destroy() {
    timer.shutdown();
  }

  @Override
  protected boolean shouldNotFilterAsyncDispatch() {
    return false;
  }

  @Override
  protected boolean shouldNotFilterErrorDispatch() {
    return false;
  }

  @Override
  protected void doFilterInternal(
      HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    Exchange exchange = Exchange.of(request);
    if (exchange != null) {
      exchange.resume(request, response, chain);
    } else if (request.getDispatcherType() == DispatcherType.REQUEST
        && request.getAttribute(KeepBodyFilter.KEPT) instanceof KeptRequest kept) {
      guard(kept, request, response, chain);
    } else {
      chain.doFilter(request, response);
    }
  }

  private void guard(
      KeptRequest kept, HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    InputStreamSource body = () -> new ByteArrayInputStream(kept.body());
    String given;
    String key;
    try {
      given = keys.key(request, body);
      key = given == null ? headerKey(request) : KeyHeader.checked(given, "key");
    } catch (Problem problem) {
      refuse(problem, request, response);
      return;
    }
    if (key == null) {
      chain.doFilter(request, response);
      return;
    }

    String scope = scopeOf(request);
    String method = kept.getMethod();
    String path = kept.getRequestURI();
    ObjIntConsumer<String> report =
        (name, status) -> report(new Outcome(name, key, scope, method, path, status));
    Attempt attempt;
    try {
      if (scope == null) {
        attempt = new Attempt(store, properties, null, null);
      } else {
        StoredRequest stored = toStore(kept, requests.request(request, body), given != null);
        KeyStore.Begun begun = begin(key, scope, stored);
        if (begun.outcome().equals("replay")) {
          report.accept("replay", begun.answer().status());
          response.setHeader(REPLAYED, "true");
          cors.send(begun.answer(), request, response);
          return;
        }
        attempt = new Attempt(store, properties, begun.lease(), () -> ask(key, scope, stored));
        attempt.keepRenewing(timer);
      }
    } catch (Problem problem) {
      report.accept(outcomeOf(problem), problem.status());
      refuse(problem, request, response);
      return;
    }
    new Exchange(
            attempt,
            new CopiedResponse(request, response, properties.maxResponse().toBytes()),
            (answer, status) -> report.accept(attempt.end(answer, status, this::isFinal), status))
        .start(request, chain);
  }

  private StoredRequest toStore(KeptRequest request, Object value, boolean hasOwnKey)
      throws IOException {
    if (value != null) {
      return StoredRequest.ofValue(request, json.write(value), json);
    }
    return hasOwnKey ? StoredRequest.ofValue(request, null, json) : StoredRequest.of(request, json);
  }

  private boolean isFinal(Answer answer) {
    return !answer.isTryAgain() && responses.isFinal(answer);
  }

  private String headerKey(HttpServletRequest request) {
    String key = KeyHeader.read(request, properties.header());
    if (key == null && properties.required()) {
      throw Problem.Kind.KEY_MISSING.because("The header " + properties.header() + " is required.");
    }
    return key;
  }

  private String scopeOf(HttpServletRequest request) {
    String scope = scopes.scope(request);
    if (scope == null) {
      scope = properties.anonymousScope();
    }
    return scope == null || NOBODY.matcher(scope).find() || !UTF_8.newEncoder().canEncode(scope)
        ? null
        : scope;
  }

  /** Returns a new key or a replay. A duplicate holds no connection while it waits. */
  private KeyStore.Begun begin(String key, String scope, StoredRequest request) {
    long start = System.nanoTime();
    try {
      KeyStore.Begun begun = ask(key, scope, request);
      while (begun.outcome().equals("in_progress")) {
        if (System.nanoTime() - start >= properties.waitFor().toNanos()
            || Thread.currentThread().isInterrupted()) {
          throw Problem.Kind.IN_PROGRESS.because("A request with this key is in progress.");
        }
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(50));
        begun = ask(key, scope, request);
      }
      if (begun.outcome().equals("interrupted")) {
        throw Problem.Kind.INTERRUPTED.because(
            "An earlier attempt with this key did work, but its response was lost."
                + " The work is not repeated.");
      }
      return begun;
    } catch (SQLException error) {
      Problem problem = Problem.of(error);
      if (problem.status() >= 500) {
        logger.error("An idempotency key could not be taken", error);
      }
      throw problem;
    }
  }

  /** Version 0.1.0 stored a form's plain bytes, and such a key must still replay. */
  private KeyStore.Begun ask(String key, String scope, StoredRequest request) throws SQLException {
    try {
      return store.begin(key, scope, request.request(), request.body());
    } catch (SQLException error) {
      if ("ID001".equals(error.getSQLState()) && request.releasedBody() != null) {
        KeyStore.Begun released = store.begin(key, scope, null, request.releasedBody());
        if (released.outcome().equals("replay")) {
          return released;
        }
        if (released.outcome().equals("new")) {
          store.release(released.lease());
        }
      }
      throw error;
    }
  }

  private static String outcomeOf(Problem problem) {
    return switch (problem.kind()) {
      case IN_PROGRESS -> "in_progress";
      case KEY_REUSED -> "reused";
      case INTERRUPTED -> "interrupted";
      default -> "rolled_back";
    };
  }

  private void refuse(Problem problem, HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    problem.addHeaders(response, properties.documentationUrl());
    cors.send(problems.format(problem), request, response);
  }

  private void report(Outcome outcome) {
    for (OutcomeListener listener : listeners) {
      try {
        listener.onOutcome(outcome);
      } catch (RuntimeException error) {
        logger.warn("An OutcomeListener failed", error);
      }
    }
  }
}
