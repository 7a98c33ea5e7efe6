package idempotency.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.http.HttpServletRequest;
import java.util.Collections;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads a key, which is bare or is a string item of RFC 9651. */
final class KeyHeader {
  private static final String CHARACTERS = "(?:[ !#-\\[\\]-~]|\\\\[\"\\\\])*+";
  private static final String ITEM =
      String.join(
          "|",
          "\"" + CHARACTERS + "\"",
          "-?\\d{1,12}\\.\\d{1,3}",
          "@?-?\\d{1,15}",
          "[A-Za-z*][-!#$%&'*+.^_`|~\\w:/]*+",
          ":[A-Za-z\\d+/=]*+:",
          "\\?[01]",
          "%\"(?:[ !#$&-~]|%[\\da-f]{2})*+\"");
  private static final Pattern QUOTED =
      Pattern.compile(
          "\"(" + CHARACTERS + ")\"(?:; *+[a-z*][-a-z\\d_.*]*+(?:=(?:" + ITEM + "))?)*+");
  private static final Pattern BARE = Pattern.compile("[!-~&&[^\",]]*+");

  private KeyHeader() {}

  /** Returns null if the request has no such header. */
  static String read(HttpServletRequest request, String name) {
    if (request.getHeader(name) == null) {
      return null;
    }
    String key = String.join(", ", Collections.list(request.getHeaders(name)));
    Matcher quoted = QUOTED.matcher(key);
    if (quoted.matches()) {
      key = quoted.group(1).replaceAll("\\\\(.)", "$1");
    } else if (!BARE.matcher(key).matches()) {
      throw Problem.Kind.KEY_INVALID.because(
          "Send one %s of printable ASCII, quoted if it has a space, a comma or a quote."
              .formatted(name));
    }
    return checked(key, name);
  }

  static String checked(String key, String name) {
    if (key.isBlank()
        || key.contains("\0")
        || !UTF_8.newEncoder().canEncode(key)
        || key.getBytes(UTF_8).length > 1024) {
      throw Problem.Kind.KEY_INVALID.because(
          "The " + name + " must have 1 to 1,024 characters, and must not be blank.");
    }
    return key;
  }
}
