package payments;

import jakarta.persistence.EntityManager;
import java.sql.SQLException;
import java.util.concurrent.Callable;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.UncategorizedSQLException;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Component;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.server.ResponseStatusException;
import tools.jackson.databind.json.JsonMapper;

/** Guards work in the transaction that JPA uses. */
@Component
public class Idempotency {
  /** The outcome is new, replay or in_progress, and the response is JSON. */
  public record Answer(String outcome, String response) {}

  private final JdbcClient jdbc;
  private final EntityManager entities;
  private final JsonMapper json;

  Idempotency(JdbcClient jdbc, EntityManager entities, JsonMapper json) {
    this.jdbc = jdbc;
    this.entities = entities;
    this.json = json;
  }

  /** Runs the work unless the key is known. By default, Spring commits a checked exception. */
  @Transactional(rollbackFor = Exception.class)
  public Answer guard(String key, String scope, Object request, Callable<?> work) throws Exception {
    Answer claim = call("idem_begin", key, request, scope);
    if (!claim.outcome().equals("new")) {
      return claim;
    }
    Object response = work.call();
    // JPA would flush only at the commit, after a response without its versions has been stored.
    entities.flush();
    return call("idem_finish", key, response, scope);
  }

  private Answer call(String function, String key, Object value, String scope) {
    try {
      return jdbc.sql("SELECT outcome, response FROM " + function + "(?, ?::jsonb, scope => ?)")
          .params(key, json.writeValueAsString(value), scope).query(Answer.class).single();
    } catch (UncategorizedSQLException error) {
      SQLException cause = error.getSQLException();
      if (cause != null && "ID001".equals(cause.getSQLState())) {
        throw new ResponseStatusException(
            HttpStatus.UNPROCESSABLE_CONTENT, "The key was used for another request.");
      }
      throw error;
    }
  }
}
