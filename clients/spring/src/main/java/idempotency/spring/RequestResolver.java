package idempotency.spring;

import jakarta.servlet.http.HttpServletRequest;
import java.io.IOException;
import org.springframework.core.io.InputStreamSource;

/** A bean that chooses what a retry must have in common with the first attempt. */
@FunctionalInterface
public interface RequestResolver {
  /** Returns the value to compare as JSON, or null to compare the body. */
  Object request(HttpServletRequest request, InputStreamSource body) throws IOException;
}
