package idempotency.spring;

import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.web.cors.CorsConfiguration;
import org.springframework.web.cors.CorsConfigurationSource;
import org.springframework.web.cors.CorsUtils;
import org.springframework.web.cors.DefaultCorsProcessor;
import org.springframework.web.servlet.HandlerExecutionChain;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.HandlerMapping;
import org.springframework.web.util.ServletRequestPathUtils;

/** Spring MVC applies CORS below the filter, and a browser must read the filter's answers too. */
final class MvcCors {
  private final BeanFactory beans;

  MvcCors(BeanFactory beans) {
    this.beans = beans;
  }

  /** Sends a replay or a refusal, unless the route refuses the request's origin. */
  void send(Answer answer, HttpServletRequest request, HttpServletResponse response)
      throws IOException {
    CorsConfiguration rules = CorsUtils.isCorsRequest(request) ? rulesFor(request) : null;
    if (rules == null) {
      answer.send(response);
    } else if (new DefaultCorsProcessor().processRequest(rules, request, response)) {
      // The stored ones were meant for the first attempt's origin.
      Map<String, List<String>> headers = new LinkedHashMap<>(answer.headers());
      headers.keySet().removeIf(name -> name.startsWith("access-control-"));
      new Answer(answer.status(), headers, answer.body()).send(response);
    }
  }

  private CorsConfiguration rulesFor(HttpServletRequest request) {
    ServletRequestPathUtils.parseAndCache(request);
    try {
      for (HandlerMapping mapping :
          beans.getBeanProvider(HandlerMapping.class).orderedStream().toList()) {
        HandlerExecutionChain chain = mapping.getHandler(request);
        if (chain != null) {
          for (HandlerInterceptor interceptor : chain.getInterceptorList()) {
            if (interceptor instanceof CorsConfigurationSource source) {
              return source.getCorsConfiguration(request);
            }
          }
          return null;
        }
      }
    } catch (Exception noRoute) {
      // Spring MVC's own 405 or 415 has no such headers either.
    }
    return null;
  }
}
