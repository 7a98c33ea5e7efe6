package idempotency.spring;

import static idempotency.spring.Json.compact;
import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.http.HttpServletResponse;
import java.net.URI;
import java.sql.SQLException;
import java.sql.SQLTransientConnectionException;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import org.springframework.http.HttpStatus;

/** A refusal of a request, as RFC 9457 describes it. Its message is the member {@code detail}. */
public final class Problem extends RuntimeException {
  private static final long serialVersionUID = 1;

  enum Kind {
    KEY_MISSING(400),
    KEY_INVALID(400),
    BODY_INVALID(400),
    IN_PROGRESS(409),
    BODY_TOO_LARGE(413),
    BODY_UNSUPPORTED(415),
    KEY_REUSED(422),
    FAILED(500),
    INTERRUPTED(500),
    CONFLICT(503),
    UNAVAILABLE(503);

    private final int status;

    Kind(int status) {
      this.status = status;
    }

    Problem because(String detail) {
      return new Problem(this, detail);
    }
  }

  private final Kind kind;

  private Problem(Kind kind, String detail) {
    super(detail, null, false, false);
    this.kind = kind;
  }

  /** Returns the HTTP status. */
  public int status() {
    return kind.status;
  }

  /** Returns a name such as {@code urn:idempotency:key-reused}. */
  public String type() {
    return "urn:idempotency:" + kind.name().toLowerCase(Locale.ROOT).replace('_', '-');
  }

  Kind kind() {
    return kind;
  }

  static Problem of(SQLException error) {
    String state = Objects.toString(error.getSQLState(), "");
    if (error instanceof SQLTransientConnectionException || state.matches("(08|53|57).*|25006")) {
      return Kind.UNAVAILABLE.because("The database is unavailable. Retry with the same key.");
    }
    return switch (state) {
      case "ID001" -> Kind.KEY_REUSED.because("This key was already used for another request.");
      case "22003" -> Kind.BODY_INVALID.because("A number in the body is out of range.");
      case "54001" -> Kind.BODY_INVALID.because("The body is nested too deeply.");
      case "40001", "40P01" ->
          Kind.CONFLICT.because("The request conflicted with another. Retry it with the same key.");
      default -> Kind.FAILED.because("The request failed. Retry it with the same key.");
    };
  }

  /** Sets the headers that the refusal has in any format. */
  void addHeaders(HttpServletResponse response, URI documentation) {
    if (status() == 409 || status() == 503) {
      response.setHeader("Retry-After", "1");
    } else if (status() == 415) {
      response.setHeader("Accept-Encoding", "gzip, deflate, br");
    } else if (kind == Kind.INTERRUPTED) {
      response.setHeader(IdempotencyFilter.REPLAYED, "true");
    } else if (documentation != null && (status() == 400 || status() == 422)) {
      String url = documentation.toASCIIString();
      response.addHeader("Link", "<" + url + ">; rel=\"describedby\"; type=\"text/html\"");
    }
  }

  Answer toProblemJson() {
    String title = HttpStatus.valueOf(status()).getReasonPhrase();
    String body =
        "{\"type\":%s,\"title\":%s,\"status\":%s,\"detail\":%s}"
            .formatted(compact(type()), compact(title), status(), compact(getMessage()));
    return new Answer(
        status(),
        Map.of("content-type", List.of("application/problem+json")),
        body.getBytes(UTF_8));
  }
}
