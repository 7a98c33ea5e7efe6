package idempotency.spring;

import java.util.HexFormat;
import java.util.List;
import java.util.stream.Collectors;

/** The application's JSON library, which is Jackson 2 in Spring Boot 3 and Jackson 3 in 4. */
interface Json {
  /** Writes a value of the application's, with its own mapper. */
  String write(Object value);

  /** Reads text that is known to be JSON. */
  Object read(String text);

  /** Tells whether the text is one JSON value. The limits are left to {@code jsonb}. */
  boolean isValid(String text);

  /** The stored format fixes every escape, which no library promises to keep. */
  static String compact(Object value) {
    if (value instanceof List<?> list) {
      return list.stream().map(Json::compact).collect(Collectors.joining(",", "[", "]"));
    }
    if (!(value instanceof String text)) {
      return String.valueOf(value);
    }
    StringBuilder quoted = new StringBuilder("\"");
    for (int point : text.codePoints().toArray()) {
      int escape = "\"\\\b\t\n\f\r".indexOf(point);
      if (escape >= 0) {
        quoted.append('\\').append("\"\\btnfr".charAt(escape));
      } else if (point < ' ' || Character.getType(point) == Character.SURROGATE) {
        quoted.append("\\u").append(HexFormat.of().toHexDigits((char) point));
      } else {
        quoted.appendCodePoint(point);
      }
    }
    return quoted.append('"').toString();
  }
}
