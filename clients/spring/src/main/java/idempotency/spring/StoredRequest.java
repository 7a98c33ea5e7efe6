package idempotency.spring;

import static idempotency.spring.Json.compact;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import jakarta.servlet.ServletException;
import jakarta.servlet.http.Part;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.Charset;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.util.StringUtils;

/**
 * A request as arguments of {@code idem_begin}. Stored keys depend on every byte that this file
 * makes: docs/format.md describes the format, and clients/suite/vectors.json pins it.
 *
 * @param request the argument of that name
 * @param body the argument {@code request_body}
 * @param releasedBody what version 0.1.0 passed as that, or null if it is the same or unknown
 */
record StoredRequest(String request, byte[] body, byte[] releasedBody) {
  static final String FORM = "application/x-www-form-urlencoded";

  private static final Pattern MEDIA_TYPE =
      Pattern.compile("[a-z\\d][\\w!#$&^-]{0,126}/[a-z\\d][\\w!#$&^.+-]{0,126}");
  private static final Pattern CHARSET = Pattern.compile("(?i);\\s*charset=\"?([^\";\\s]+)");
  private static final Pattern STRING = Pattern.compile("\"(?:[^\"\\\\]++|\\\\.)*+\"");

  /** Where the WHATWG Encoding standard reads a label otherwise than Java does. */
  private static final Map<String, String> WHATWG =
      Map.of(
          "ISO-8859-1", "windows-1252",
          "US-ASCII", "windows-1252",
          "ISO-8859-9", "windows-1254",
          "UTF-16", "UTF-16LE",
          "Shift_JIS", "windows-31j",
          "EUC-KR", "x-windows-949",
          "GB2312", "GB18030",
          "GBK", "GB18030");

  /** Compares a value, given as JSON text, or nothing, in place of the body. */
  static StoredRequest ofValue(KeptRequest request, String value, Json json) {
    return value == null
        ? new StoredRequest(null, head(request, null), null)
        : new StoredRequest(forJsonb(value, json), head(request, "application/json"), null);
  }

  static StoredRequest of(KeptRequest request, Json json) throws IOException {
    String type = mediaType(request.getContentType());
    boolean multipart = "multipart/form-data".equals(type);
    if (multipart) {
      List<Part> parts = parts(request);
      if (!parts.isEmpty()) {
        return new StoredRequest(null, withParts(head(request, type), parts), null);
      }
      // The container has refused the upload, and the application will hear of that.
      if (!request.isReadable()) {
        return ofValue(request, null, json);
      }
    }
    byte[] body = request.body();
    if (body.length == 0) {
      return ofValue(request, null, json);
    }
    byte[] head = head(request, type == null ? false : type);
    if (type != null && (type.equals("application/json") || type.endsWith("+json"))) {
      return new StoredRequest(forJsonb(decode(request.getContentType(), body), json), head, null);
    }
    if (FORM.equals(type)) {
      String text = new String(body, ISO_8859_1);
      if (StringUtils.countOccurrencesOf(text, "&") >= KeptRequest.MOST_FIELDS) {
        throw Problem.Kind.BODY_TOO_LARGE.because(
            "A form may have " + KeptRequest.MOST_FIELDS + " fields.");
      }
      String fields = String.join("&", sortedFields(text));
      return new StoredRequest(null, join(head, fields.getBytes(ISO_8859_1)), join(head, body));
    }
    return new StoredRequest(null, join(head, body), null);
  }

  /** Returns null for what is no media type. */
  static String mediaType(String contentType) {
    String type =
        Objects.toString(contentType, "").split(";", 2)[0].trim().toLowerCase(Locale.ROOT);
    return MEDIA_TYPE.matcher(type).matches() ? type : null;
  }

  private static byte[] head(KeptRequest request, Object type) {
    List<String> query = sortedFields(Objects.toString(request.getQueryString(), ""));
    return compact(Arrays.asList(request.getMethod(), request.getRequestURI(), type, query))
        .getBytes(UTF_8);
  }

  private static List<String> sortedFields(String text) {
    return Arrays.stream(text.split("&", -1))
        .sorted(Comparator.comparing(field -> field.split("=", 2)[0]))
        .toList();
  }

  private static byte[] join(byte[] head, byte[] body) {
    return ByteBuffer.allocate(head.length + body.length).put(head).put(body).array();
  }

  private static String decode(String contentType, byte[] body) {
    Matcher label = CHARSET.matcher(contentType);
    try {
      String name = label.find() ? Charset.forName(label.group(1)).name() : "UTF-8";
      Charset charset = Charset.forName(WHATWG.getOrDefault(name, name));
      String text = charset.newDecoder().decode(ByteBuffer.wrap(body)).toString();
      return text.startsWith("\uFEFF") ? text.substring(1) : text; // A byte order mark.
    } catch (IllegalArgumentException unknown) {
      throw Problem.Kind.BODY_UNSUPPORTED.because("The body's charset is not supported.");
    } catch (CharacterCodingException malformed) {
      throw Problem.Kind.BODY_INVALID.because("The body is not valid text in its charset.");
    }
  }

  /** Works on the text, to keep every digit. Strings are encoded twice, as jsonb refuses some. */
  private static String forJsonb(String text, Json json) {
    if (!json.isValid(text)) {
      throw Problem.Kind.BODY_INVALID.because("The body is not valid JSON, or is too deep.");
    }
    return STRING
        .matcher(text)
        .replaceAll(
            match -> {
              String string = match.group();
              String plain = string.contains("\\") ? compact(json.read(string)) : string;
              return Matcher.quoteReplacement(compact(plain));
            });
  }

  /** The container's own parts, since it cannot give them to the application after a read. */
  private static List<Part> parts(KeptRequest request) {
    request.checkSize(request.getContentLengthLong());
    List<Part> parts;
    try {
      parts = new ArrayList<>(request.getParts());
    } catch (IOException | ServletException | IllegalStateException unparsed) {
      return List.of();
    }
    request.checkSize(parts.stream().mapToLong(Part::getSize).sum());
    parts.sort(
        Comparator.comparing(part -> part.getName().getBytes(UTF_8), Arrays::compareUnsigned));
    return parts;
  }

  private static byte[] withParts(byte[] head, List<Part> parts) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    bytes.write(head);
    for (Part part : parts) {
      String type = Objects.toString(mediaType(part.getContentType()), "text/plain");
      List<?> about =
          Arrays.asList(part.getName(), part.getSubmittedFileName(), type, part.getSize());
      bytes.write(compact(about).getBytes(UTF_8));
      try (InputStream content = part.getInputStream()) {
        content.transferTo(bytes);
      }
    }
    return bytes.toByteArray();
  }
}
