package idempotency.spring;

import jakarta.servlet.http.HttpServletRequest;
import java.io.IOException;
import org.springframework.core.io.InputStreamSource;

/** A bean that gives a key, such as a webhook's event id. The body is then not compared. */
@FunctionalInterface
public interface KeyResolver {
  /** Returns the key, or null to use the header. Reading the body leaves it for the application. */
  String key(HttpServletRequest request, InputStreamSource body) throws IOException;
}
