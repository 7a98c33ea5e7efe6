package idempotency.spring;

import idempotency.spring.Idempotency.Work;
import jakarta.servlet.DispatcherType;
import jakarta.servlet.ServletOutputStream;
import jakarta.servlet.WriteListener;
import jakarta.servlet.http.Cookie;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpServletResponseWrapper;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.io.Writer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.springframework.util.Assert;

/**
 * Passes a response on as it is written, and keeps a copy. A write or a flush that would show the
 * client the response's end is held back until {@link #release}.
 */
final class CopiedResponse extends HttpServletResponseWrapper {
  private final HttpServletRequest request;
  private final long limit;

  /** The headers to store, without those of earlier filters and the container's compression. */
  private final Set<String> names = new LinkedHashSet<>(List.of("date", "location"));

  private final List<String> cookies = new ArrayList<>();
  private final List<Work<IOException>> held = new ArrayList<>();
  private final ByteArrayOutputStream copy = new ByteArrayOutputStream();
  private Locale language;
  private ServletOutputStream stream;
  private PrintWriter writer;
  private long declared = -1;
  private long written;
  private volatile boolean lost;
  private boolean awaitsErrorPage;

  CopiedResponse(HttpServletRequest request, HttpServletResponse response, long limit) {
    super(response);
    this.request = request;
    this.limit = limit;
  }

  /** Returns null if the copy is not what the client gets. */
  Answer answer() {
    if (lost || awaitsErrorPage || written > limit) {
      return null;
    }
    if (!containsHeader("Date")) {
      setDateHeader("Date", System.currentTimeMillis());
    }
    List<List<String>> pairs = new ArrayList<>();
    names.forEach(name -> getHeaders(name).forEach(value -> pairs.add(List.of(name, value))));
    cookies.forEach(cookie -> pairs.add(List.of("set-cookie", cookie)));
    if (getContentType() != null) {
      pairs.add(List.of("content-type", getContentType()));
    }
    if (language != null && !names.contains("content-language")) {
      pairs.add(List.of("content-language", language.toLanguageTag()));
    }
    return Answer.of(getStatus(), pairs, copy.toByteArray());
  }

  void release() throws IOException {
    for (Work<IOException> output : held) {
      output.run();
    }
    held.clear();
  }

  void lose() {
    lost = true;
  }

  /** An exception replaces a response that has not begun, and cuts off one that has not ended. */
  void failed() {
    if (!isCommitted()) {
      awaitsErrorPage = true;
    } else if (held.isEmpty() && !awaitsErrorPage) {
      lose();
    }
  }

  boolean awaitsErrorPage() {
    return awaitsErrorPage;
  }

  void startErrorPage(HttpServletResponse response) {
    setResponse(response);
    awaitsErrorPage = false;
    restart();
  }

  private void restart() {
    copy.reset();
    written = 0;
    declared = -1;
    stream = null;
    writer = null;
  }

  private boolean isComplete() {
    return declared >= 0 && written >= declared || getStatus() == 204 || getStatus() == 304;
  }

  private void pass(boolean ends, Work<IOException> output) throws IOException {
    // After a forward, the container takes no more output.
    if ((ends || !held.isEmpty()) && request.getDispatcherType() != DispatcherType.FORWARD) {
      held.add(output);
      return;
    }
    try {
      // A filter may write when the response commits, as Spring Session does.
      Idempotency.apart(output);
    } catch (IOException clientGone) {
      // The client will retry, and needs the whole response. Only an error ends an endless one.
      if (written > limit
          || "text/event-stream".equals(StoredRequest.mediaType(getContentType()))) {
        lose();
        throw clientGone;
      }
    }
  }

  private final OutputStream counter =
      new OutputStream() {
        @Override
        public void write(int value) {
          write(new byte[] {(byte) value}, 0, 1);
        }

        @Override
        public void write(byte[] bytes, int offset, int length) {
          written += length;
          if (written <= limit) {
            copy.write(bytes, offset, length);
          }
        }
      };

  @Override
  public ServletOutputStream getOutputStream() throws IOException {
    ServletOutputStream target = super.getOutputStream();
    if (stream == null) {
      stream = new CopiedStream(target);
    }
    return stream;
  }

  @Override
  public PrintWriter getWriter() throws IOException {
    PrintWriter target = super.getWriter();
    if (writer == null) {
      writer = new PrintWriter(new CopiedWriter(target));
    }
    return writer;
  }

  @Override
  public void flushBuffer() throws IOException {
    pass(isComplete(), super::flushBuffer);
  }

  @Override
  public boolean isCommitted() {
    return super.isCommitted() || !held.isEmpty();
  }

  @Override
  public void resetBuffer() {
    Assert.state(held.isEmpty(), "the response is committed");
    super.resetBuffer();
    copy.reset();
    written = 0;
  }

  @Override
  public void reset() {
    resetBuffer();
    super.reset();
    cookies.clear();
    language = null;
    restart();
  }

  @Override
  public void sendError(int status) throws IOException {
    resetBuffer();
    Idempotency.apart(() -> super.sendError(status));
    awaitsErrorPage = true;
  }

  @Override
  public void sendError(int status, String message) throws IOException {
    resetBuffer();
    Idempotency.apart(() -> super.sendError(status, message));
    awaitsErrorPage = true;
  }

  @Override
  public void sendRedirect(String location) throws IOException {
    resetBuffer();
    setDateHeader("Date", System.currentTimeMillis());
    Idempotency.apart(() -> super.sendRedirect(location));
  }

  private void note(String name, Object value) {
    if (name == null || super.isCommitted()) {
      return;
    }
    switch (name.toLowerCase(Locale.ROOT)) {
      case "content-length" -> declared = value == null ? -1 : Long.parseLong(value.toString());
      case "content-type" -> {
        // Containers keep it apart from the other headers.
      }
      case "set-cookie" -> getHeaders(name).stream().reduce((a, b) -> b).ifPresent(cookies::add);
      default -> names.add(name.toLowerCase(Locale.ROOT));
    }
  }

  @Override
  public void setLocale(Locale locale) {
    super.setLocale(locale);
    language = locale;
  }

  @Override
  public void addCookie(Cookie cookie) {
    super.addCookie(cookie);
    note("Set-Cookie", cookie);
  }

  @Override
  public void setContentLength(int length) {
    setContentLengthLong(length);
  }

  @Override
  public void setContentLengthLong(long length) {
    super.setContentLengthLong(length);
    note("Content-Length", length);
  }

  @Override
  public void setHeader(String name, String value) {
    super.setHeader(name, value);
    if ("Set-Cookie".equalsIgnoreCase(name)) {
      cookies.clear();
    }
    note(name, value);
  }

  @Override
  public void addHeader(String name, String value) {
    super.addHeader(name, value);
    note(name, value);
  }

  @Override
  public void setIntHeader(String name, int value) {
    setHeader(name, String.valueOf(value));
  }

  @Override
  public void addIntHeader(String name, int value) {
    addHeader(name, String.valueOf(value));
  }

  @Override
  public void setDateHeader(String name, long date) {
    super.setDateHeader(name, date);
    note(name, date);
  }

  @Override
  public void addDateHeader(String name, long date) {
    super.addDateHeader(name, date);
    note(name, date);
  }

  private final class CopiedStream extends ServletOutputStream {
    private final ServletOutputStream target;

    CopiedStream(ServletOutputStream target) {
      this.target = target;
    }

    @Override
    public void write(int value) throws IOException {
      write(new byte[] {(byte) value});
    }

    @Override
    public void write(byte[] bytes, int offset, int length) throws IOException {
      byte[] piece = Arrays.copyOfRange(bytes, offset, offset + length);
      counter.write(piece);
      pass(isComplete(), () -> target.write(piece));
    }

    @Override
    public void flush() throws IOException {
      pass(isComplete(), target::flush);
    }

    @Override
    public void close() throws IOException {
      pass(true, target::close);
    }

    @Override
    public boolean isReady() {
      return target.isReady();
    }

    @Override
    public void setWriteListener(WriteListener listener) {
      target.setWriteListener(listener);
    }
  }

  private final class CopiedWriter extends Writer {
    private final PrintWriter target;
    private final Writer encoder = new OutputStreamWriter(counter, getCharacterEncoding());

    CopiedWriter(PrintWriter target) throws IOException {
      this.target = target;
    }

    @Override
    public void write(char[] characters, int offset, int length) throws IOException {
      String piece = new String(characters, offset, length);
      encoder.append(piece).flush();
      pass(isComplete(), () -> target.write(piece));
    }

    @Override
    public void flush() throws IOException {
      pass(
          isComplete(),
          () -> {
            // This flushes, and is how a PrintWriter tells that the client has gone.
            if (target.checkError()) {
              throw new IOException("the response cannot be written");
            }
          });
    }

    @Override
    public void close() throws IOException {
      pass(true, target::close);
    }
  }
}
