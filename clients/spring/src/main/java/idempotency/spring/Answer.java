package idempotency.spring;

import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/**
 * A response as it is stored.
 *
 * @param status the HTTP status
 * @param headers the values of each header, by its name in lower case
 * @param body the body, which is empty if there is none
 */
public record Answer(int status, Map<String, List<String>> headers, byte[] body) {
  /** These describe one transmission, and the server sets them anew for each. */
  private static final Set<String> PER_TRANSMISSION =
      Set.of("connection", "content-length", "keep-alive", "transfer-encoding");

  private static final Pattern NAME = Pattern.compile("[-!#$%&'*+.^_`|~\\w]+");
  private static final Pattern VALUE = Pattern.compile("[\\t -~\\x80-\\xff]*");

  /** A redaction may have put any JSON, or none, in place of the headers. */
  static Answer of(int status, Object pairs, byte[] body) {
    Map<String, List<String>> headers = new LinkedHashMap<>();
    for (Object item : pairs instanceof List<?> list ? list : List.of()) {
      if (item instanceof List<?> pair
          && pair.size() == 2
          && pair.get(0) instanceof String name
          && pair.get(1) instanceof String value
          && NAME.matcher(name).matches()
          && VALUE.matcher(value).matches()
          && !PER_TRANSMISSION.contains(name)) {
        headers.computeIfAbsent(name, absent -> new ArrayList<>()).add(value);
      }
    }
    return new Answer(status, headers, body == null ? new byte[0] : body);
  }

  List<List<String>> pairs() {
    List<List<String>> pairs = new ArrayList<>();
    headers.forEach((name, values) -> values.forEach(value -> pairs.add(List.of(name, value))));
    return pairs;
  }

  boolean isTryAgain() {
    return status == 409
        ? headers.containsKey("retry-after")
        : status >= 500 || status == 408 || status == 429;
  }

  /** A header replaces the one that an earlier filter has set, except that cookies add up. */
  void send(HttpServletResponse response) throws IOException {
    response.setStatus(status);
    Set<String> replaced = new HashSet<>(Set.of("set-cookie"));
    for (List<String> pair : pairs()) {
      if (replaced.add(pair.get(0).toLowerCase(Locale.ROOT))) {
        response.setHeader(pair.get(0), pair.get(1));
      } else {
        response.addHeader(pair.get(0), pair.get(1));
      }
    }
    if (body.length > 0) {
      response.setContentLength(body.length);
      response.getOutputStream().write(body);
    }
  }
}
