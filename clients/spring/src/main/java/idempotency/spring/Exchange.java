package idempotency.spring;

import jakarta.servlet.AsyncContext;
import jakarta.servlet.AsyncEvent;
import jakarta.servlet.AsyncListener;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.ServletRequest;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.concurrent.Callable;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.web.context.request.NativeWebRequest;
import org.springframework.web.context.request.async.CallableProcessingInterceptor;
import org.springframework.web.context.request.async.WebAsyncUtils;

/** Follows an attempt through the container's dispatches, to the end of its response. */
final class Exchange implements AsyncListener, CallableProcessingInterceptor {
  private static final Log log = LogFactory.getLog(Exchange.class);
  private static final String ATTRIBUTE = Exchange.class.getName();

  /** Stores the answer, which is null if it is unknown, and reports the outcome. */
  interface Ending {
    void end(Answer answer, int status);
  }

  private final Attempt attempt;
  private final CopiedResponse copy;
  private final Ending ending;
  private boolean threw;

  Exchange(Attempt attempt, CopiedResponse copy, Ending ending) {
    this.attempt = attempt;
    this.copy = copy;
    this.ending = ending;
  }

  /** Returns the request's exchange while that has not ended, or null. */
  static Exchange of(ServletRequest request) {
    return (Exchange) request.getAttribute(ATTRIBUTE);
  }

  void start(HttpServletRequest request, FilterChain chain) throws ServletException, IOException {
    request.setAttribute(ATTRIBUTE, this);
    WebAsyncUtils.getAsyncManager(request).registerCallableInterceptor(ATTRIBUTE, this);
    dispatch(request, copy, chain);
  }

  void resume(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    if (request.getDispatcherType() == DispatcherType.ERROR) {
      copy.startErrorPage(response);
      dispatch(request, copy, chain);
    } else {
      // An asynchronous dispatch brings the wrappers that startAsync was given.
      dispatch(request, response, chain);
    }
  }

  private void dispatch(HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws ServletException, IOException {
    Context previous = Context.of(attempt).enter();
    threw = true;
    try {
      chain.doFilter(request, response);
      threw = false;
    } finally {
      previous.enter();
      if (threw) {
        copy.failed();
      }
      if (!threw && request.isAsyncStarted()) {
        AsyncContext context = request.getAsyncContext();
        context.addListener(this);
        if (context.hasOriginalRequestAndResponse()) {
          copy.lose();
        }
      } else if (!copy.awaitsErrorPage() || !attempt.hasEffects()) {
        end(request);
      }
    }
  }

  /** Is also called when the container is done with a request whose last dispatch never came. */
  void end(ServletRequest request) {
    request.removeAttribute(ATTRIBUTE);
    ending.end(copy.answer(), threw && copy.awaitsErrorPage() ? 500 : copy.getStatus());
    try {
      copy.release();
    } catch (IOException clientGone) {
      log.debug("The client left before the response's end", clientGone);
    }
  }

  @Override
  public <T> void preProcess(NativeWebRequest request, Callable<T> task) {
    Context.of(attempt).enter();
  }

  @Override
  public <T> void postProcess(NativeWebRequest request, Callable<T> task, Object result) {
    Context.NONE.enter();
  }

  @Override
  public void onError(AsyncEvent event) {
    copy.lose();
  }

  @Override
  public void onTimeout(AsyncEvent event) {}

  @Override
  public void onComplete(AsyncEvent event) {}

  @Override
  public void onStartAsync(AsyncEvent event) {}
}
