package idempotency.spring;

import java.sql.SQLException;
import org.springframework.dao.NonTransientDataAccessException;

/** The key was used with another request. A retry cannot help: the sender must be fixed. */
public final class KeyReusedException extends NonTransientDataAccessException {
  private static final long serialVersionUID = 1;

  KeyReusedException(SQLException cause) {
    super(cause.getMessage(), cause);
  }
}
