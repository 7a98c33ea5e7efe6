package idempotency.spring;

import jakarta.servlet.ReadListener;
import jakarta.servlet.ServletInputStream;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.URLDecoder;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.zip.GZIPInputStream;
import java.util.zip.InflaterInputStream;
import org.brotli.dec.BrotliInputStream;
import org.springframework.util.Assert;
import org.springframework.util.LinkedMultiValueMap;
import org.springframework.util.MultiValueMap;
import org.springframework.util.StringUtils;
import org.springframework.util.function.ThrowingSupplier;

/** A request whose body can be read both by the starter and by the application. */
final class KeptRequest extends HttpServletRequestWrapper {
  /** The limit of Tomcat 10, which holds before authentication too. */
  static final int MOST_FIELDS = 10_000;

  private final int limit;
  private byte[] kept;
  private ServletInputStream stream;
  private BufferedReader reader;
  private MultiValueMap<String, String> form;

  KeptRequest(HttpServletRequest request, int limit) {
    super(request);
    this.limit = limit;
  }

  /** Returns the body after decompression. The application gets it as it was sent. */
  byte[] body() {
    String coding = Objects.toString(getHeader("Content-Encoding"), "").toLowerCase(Locale.ROOT);
    checkSize(getContentLengthLong());
    try {
      checkSize(kept().length);
      Assert.state(
          isReadable(),
          "a filter has read the request's body before the starter could keep it:"
              + " give that filter an order above Ordered.HIGHEST_PRECEDENCE + 1");
      try (InputStream decoded = decoded(kept.length == 0 ? "" : coding)) {
        byte[] body = decoded.readNBytes(limit + 1);
        checkSize(body.length);
        return body;
      }
    } catch (IOException error) {
      throw Problem.Kind.BODY_INVALID.because("The body ended early or cannot be decompressed.");
    }
  }

  /** Tells whether the container still had the whole body. */
  boolean isReadable() {
    try {
      return kept().length >= getContentLengthLong();
    } catch (IOException closed) {
      return false;
    }
  }

  void checkSize(long size) {
    if (size > limit) {
      throw Problem.Kind.BODY_TOO_LARGE.because(
          "The body is too large. The limit is " + limit + " bytes.");
    }
  }

  private InputStream decoded(String coding) throws IOException {
    InputStream bytes = new ByteArrayInputStream(kept);
    return switch (coding) {
      case "", "identity" -> bytes;
      case "gzip" -> new GZIPInputStream(bytes);
      case "deflate" -> new InflaterInputStream(bytes);
      case "br" -> new BrotliInputStream(bytes);
      default ->
          throw Problem.Kind.BODY_UNSUPPORTED.because(
              "The body's content encoding is not supported. Use gzip, deflate or br.");
    };
  }

  private byte[] kept() throws IOException {
    if (kept == null) {
      kept = super.getInputStream().readNBytes(limit + 1);
    }
    return kept;
  }

  @Override
  public ServletInputStream getInputStream() throws IOException {
    if (stream == null) {
      stream = new Body(kept());
    }
    return stream;
  }

  @Override
  public BufferedReader getReader() throws IOException {
    if (reader == null) {
      reader = new BufferedReader(new InputStreamReader(getInputStream(), charset()));
    }
    return reader;
  }

  private String charset() {
    return Objects.toString(getCharacterEncoding(), "ISO-8859-1");
  }

  /** The container cannot parse a form whose bytes were taken, and keeps none that it parses. */
  @Override
  public Map<String, String[]> getParameterMap() {
    if (!getMethod().equals("POST")
        || !StoredRequest.FORM.equals(StoredRequest.mediaType(getContentType()))) {
      return super.getParameterMap();
    }
    if (form == null) {
      form = ThrowingSupplier.of(this::parseForm).get();
    }
    Map<String, String[]> all = new LinkedHashMap<>(super.getParameterMap());
    form.forEach(
        (name, values) ->
            all.merge(name, values.toArray(String[]::new), StringUtils::concatenateStringArrays));
    return Collections.unmodifiableMap(all);
  }

  private MultiValueMap<String, String> parseForm() throws IOException {
    MultiValueMap<String, String> fields = new LinkedMultiValueMap<>();
    String text = kept().length > limit ? "" : new String(kept, charset());
    for (String field :
        Arrays.stream(text.split("&", MOST_FIELDS + 1)).limit(MOST_FIELDS).toList()) {
      String[] pair = (field.contains("=") ? field : field + "=").split("=", 2);
      try {
        if (!pair[0].isEmpty()) {
          fields.add(URLDecoder.decode(pair[0], charset()), URLDecoder.decode(pair[1], charset()));
        }
      } catch (IllegalArgumentException malformed) {
        // Tomcat 10 also leaves out a field that it cannot decode.
      }
    }
    return fields;
  }

  @Override
  public String[] getParameterValues(String name) {
    if (form == null) {
      return getParameterMap().get(name);
    }
    String[] fields = form.containsKey(name) ? form.get(name).toArray(String[]::new) : null;
    return StringUtils.concatenateStringArrays(super.getParameterValues(name), fields);
  }

  @Override
  public String getParameter(String name) {
    String[] values = getParameterValues(name);
    return values == null ? null : values[0];
  }

  @Override
  public Enumeration<String> getParameterNames() {
    return Collections.enumeration(getParameterMap().keySet());
  }

  private final class Body extends ServletInputStream {
    private final ByteArrayInputStream start;
    private final ServletInputStream rest = getRequest().getInputStream();

    Body(byte[] bytes) throws IOException {
      start = new ByteArrayInputStream(bytes);
    }

    private InputStream source() {
      return start.available() > 0 || kept.length <= limit ? start : rest;
    }

    @Override
    public int read() throws IOException {
      return source().read();
    }

    @Override
    public int read(byte[] bytes, int offset, int length) throws IOException {
      return source().read(bytes, offset, length);
    }

    @Override
    public boolean isFinished() {
      return start.available() == 0 && rest.isFinished();
    }

    @Override
    public boolean isReady() {
      return source() == start || rest.isReady();
    }

    @Override
    public void setReadListener(ReadListener listener) {
      try {
        listener.onDataAvailable();
        listener.onAllDataRead();
      } catch (IOException error) {
        listener.onError(error);
      }
    }
  }
}
