package shop;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import idempotency.spring.Idempotency;
import idempotency.spring.KeyReusedException;
import io.micrometer.core.instrument.Counter;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.time.LocalDate;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.http.HttpHeaders;
import org.springframework.util.function.ThrowingSupplier;

/** What only Spring has. The shared suite tests the rest, on the package {@code service}. */
class ShopTest {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final Database DATABASE = Database.create();
  private static final Database OTHER = Database.create();

  /** Each is by whether open-in-view is on. */
  private static final Map<Boolean, ConfigurableApplicationContext> PLAIN = new HashMap<>();

  private static final Map<Boolean, ConfigurableApplicationContext> GUARDED = new HashMap<>();

  @BeforeAll
  static void start() {
    for (boolean inView : List.of(true, false)) {
      PLAIN.put(inView, start(inView, false));
      GUARDED.put(inView, start(inView, true));
    }
  }

  private static ConfigurableApplicationContext start(boolean inView, boolean guarded) {
    return new SpringApplicationBuilder(Shop.class)
        .properties(DATABASE.properties())
        .properties(
            "server.address=127.0.0.1",
            "server.port=0",
            "server.tomcat.keep-alive-timeout=1h",
            "server.tomcat.max-keep-alive-requests=-1",
            "server.compression.enabled=true",
            "spring.datasource.hikari.connection-timeout=180000",
            "spring.mvc.async.request-timeout=3m",
            "spring.task.execution.mode=force",
            "spring.jpa.open-in-view=" + inView,
            "other.database=" + OTHER.name(),
            "idempotency.documentation-url=/keys",
            "idempotency.enabled=" + guarded)
        .run();
  }

  @AfterAll
  static void stop() {
    PLAIN.values().forEach(ConfigurableApplicationContext::close);
    GUARDED.values().forEach(ConfigurableApplicationContext::close);
  }

  /** One keyed request. Its key is also its mark. */
  private static final class Call {
    final String mark = UUID.randomUUID().toString();
    final HttpRequest.Builder request;

    Call(ConfigurableApplicationContext shop, String path) {
      String port = shop.getEnvironment().getProperty("local.server.port");
      request =
          HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path + "?mark=" + mark))
              .header("Idempotency-Key", mark)
              .header("Cookie", "XSRF-TOKEN=token")
              .POST(HttpRequest.BodyPublishers.noBody());
      if (!path.startsWith("/open/")) {
        as("alice");
      }
    }

    Call(String path) {
      this(GUARDED.get(true), path);
    }

    Call as(String user) {
      request.setHeader("Authorization", "Basic " + HttpHeaders.encodeBasicAuth(user, "x", UTF_8));
      return this;
    }

    Call with(String type, String body) {
      request.setHeader("Content-Type", type).POST(HttpRequest.BodyPublishers.ofString(body));
      return this;
    }

    CompletableFuture<HttpResponse<String>> start() {
      return HTTP.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString());
    }

    HttpResponse<String> send() {
      return start().join();
    }

    List<String> rows() {
      return Stream.of(DATABASE, OTHER).flatMap(it -> it.rows(mark).stream()).toList();
    }

    /** All of a response that is the same in every run. */
    List<Object> effects(HttpResponse<String> reply) {
      Map<String, List<String>> headers = headersOf(reply);
      headers.remove("date");
      String text = (headers + reply.body()).replace(mark, "MARK");
      return List.of(
          reply.statusCode(), text.replaceAll("\"timestamp\":\"[^\"]*|:\\d+/", ""), rows());
    }
  }

  private static Map<String, List<String>> headersOf(HttpResponse<String> reply) {
    Map<String, List<String>> headers = new TreeMap<>(reply.headers().map());
    headers.keySet().removeAll(Set.of("x-request-id", "idempotent-replayed"));
    return headers;
  }

  private static boolean isReplay(HttpResponse<String> reply) {
    return reply.headers().firstValue("Idempotent-Replayed").isPresent();
  }

  private static void assertReplay(HttpResponse<String> again, HttpResponse<String> first) {
    assertThat(isReplay(again)).isTrue();
    assertThat(again.statusCode()).isEqualTo(first.statusCode());
    assertThat(again.body()).isEqualTo(first.body());
    Map<String, List<String>> expected = headersOf(first);
    // The container sets these for each transmission.
    expected
        .keySet()
        .removeAll(Set.of("content-length", "transfer-encoding", "connection", "vary"));
    assertThat(headersOf(again)).containsAllEntriesOf(expected);
    assertThat(again.headers().firstValue("X-Request-Id"))
        .isNotEqualTo(first.headers().firstValue("X-Request-Id"));
  }

  @ParameterizedTest
  @CsvSource(
      textBlock =
          """
          # path,                  status, rows, replays
          /work/jpa,               503,    1,    true
          /work/mybatis,           503,    1,    true
          /work/jooq,              503,    1,    true
          /work/batch,             503,    2,    true
          /work/fetchSize,         503,    0,    false
          /work/writeAsQuery,      500,    1,    true
          /work/setAutoCommit,     503,    1,    true
          /work/flaggedRead,       503,    0,    false
          /work/flaggedWrite,      503,    1,    true
          /work/rollback,          500,    0,    false
          /work/requiresNew,       500,    1,    true
          /work/noRollbackFor,     500,    1,    true
          /work/checked,           500,    1,    true
          /work/listener,          503,    1,    true
          /work/readOnly,          503,    0,    false
          /work/readOnlyWrite,     500,    0,    false
          /work/serializable,      503,    1,    true
          /work/unsavedChange,     503,    1,    true
          /work/caughtDuplicate,   503,    1,    true
          /work/async,             503,    1,    true
          /work/callableTask,      503,    1,    true
          /work/carry,             503,    1,    true
          /work/textualCommit,     503,    1,    true
          /work/otherPostgres,     503,    1,    true
          /work/otherPostgresRead, 503,    0,    false
          /work/h2,                503,    0,    true
          /work/h2Read,            503,    0,    false
          /callable,               503,    1,    true
          /failing-callable,       500,    1,    true
          /streaming,              503,    1,    true
          /send-error,             409,    1,    true
          /redirect,               302,    1,    true
          /forward,                200,    1,    true
          /text,                   200,    1,    true
          /missing,                404,    0,    false
          """)
  void firstAttemptIsAsWithoutTheStarter(String path, int status, int rows, boolean replays) {
    for (boolean inView : List.of(true, false)) {
      Call plain = new Call(PLAIN.get(inView), path);
      Call guarded = new Call(GUARDED.get(inView), path);
      HttpResponse<String> first = guarded.send();
      assertThat(guarded.effects(first)).isEqualTo(plain.effects(plain.send()));
      assertThat(first.statusCode()).isEqualTo(status);

      HttpResponse<String> again = guarded.send();
      assertThat(guarded.rows()).hasSize(rows);
      if (replays) {
        assertReplay(again, first);
      } else {
        assertThat(List.of(again.statusCode(), isReplay(again))).isEqualTo(List.of(status, false));
      }
    }
  }

  @Test
  void formIsComparedAfterTheCsrfFilterHasReadIt() {
    String type = "application/x-www-form-urlencoded";
    Call call = new Call("/form").with(type, "note=%C3%A9+b&_csrf=token&note=c");
    HttpResponse<String> first = call.send();
    assertThat(first.body()).isEqualTo(call.mark + "[é b, c]");
    assertReplay(call.with(type, "_csrf=token&note=%C3%A9+b&note=c").send(), first);

    HttpResponse<String> other = call.with(type, "_csrf=token&note=d").send();
    assertThat(other.statusCode()).isEqualTo(422);
    assertThat(other.headers().firstValue("Link").orElseThrow()).startsWith("</keys>");
  }

  @Test
  void formWithTooManyFieldsIsRefused() {
    Call call =
        new Call("/form")
            .with("application/x-www-form-urlencoded", "_csrf=token" + "&note=a".repeat(10_000));
    assertThat(call.send().body()).contains("body-too-large", "10000 fields");
  }

  private static HttpResponse<String> upload(Call call, String boundary, String content) {
    String part = "Content-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\n";
    String body = "--" + boundary + "\r\n" + part + content + "\r\n--" + boundary + "--\r\n";
    return call.with("multipart/form-data; boundary=" + boundary, body).send();
  }

  @Test
  void uploadIsComparedByItsParts() {
    Call call = new Call("/upload");
    HttpResponse<String> first = upload(call, "one", "content");
    assertThat(first.body()).isEqualTo(call.mark + "a.txtcontent");
    assertReplay(upload(call, "two", "content"), first);
    assertThat(upload(call, "one", "changed").statusCode()).isEqualTo(422);
  }

  @Test
  void uploadPastSpringsLimitIsRefusedAsBefore() {
    String content = "x".repeat(1_100_000);
    int plain = upload(new Call(PLAIN.get(true), "/upload"), "one", content).statusCode();
    assertThat(upload(new Call("/upload"), "one", content).statusCode())
        .isEqualTo(plain)
        .isEqualTo(413);
  }

  @Test
  void containersCompressionIsNotStored() {
    Call call = new Call("/text");
    call.request.setHeader("Accept-Encoding", "gzip");
    assertThat(call.send().headers().firstValue("Content-Encoding")).contains("gzip");
    call.request.setHeader("Accept-Encoding", "identity");
    HttpResponse<String> again = call.send();
    assertThat(again.headers().firstValue("Content-Encoding")).isEmpty();
    assertThat(again.body()).isEqualTo(call.mark + "é".repeat(20_000));
  }

  @Test
  void replayAndRefusalFollowTheRoutesCors() {
    Call call = new Call("/cors");
    Function<String, String> from =
        origin -> {
          call.request.setHeader("Origin", origin);
          HttpResponse<String> reply = call.send();
          return reply.statusCode() + "" + reply.headers().allValues("Access-Control-Allow-Origin");
        };
    assertThat(from.apply("http://one.test")).isEqualTo("200[http://one.test]");
    assertThat(from.apply("http://two.test")).isEqualTo("200[http://two.test]");
    assertThat(from.apply("http://other.test")).isEqualTo("403[]");
    call.with("text/plain", "another request");
    assertThat(from.apply("http://one.test")).isEqualTo("422[http://one.test]");
  }

  @Test
  void eachPrincipalHasKeysOfItsOwn() {
    Call call = new Call("/work/jpa");
    assertThat(isReplay(call.send())).isFalse();
    assertThat(isReplay(call.as("bob").send())).isFalse();
    assertThat(isReplay(call.as("alice").send())).isTrue();
  }

  @Test
  void anonymousRequestMayNotWrite() {
    Call call = new Call("/open/jpa");
    assertThat(call.send().statusCode()).isEqualTo(500);
    assertThat(call.rows()).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void workThatOutlivesItsTimeoutRunsOnce(boolean retryComesFirst) {
    Call call = new Call("/late");
    assertThat(call.send().statusCode()).isEqualTo(503);
    if (retryComesFirst) {
      assertThat(isReplay(call.send())).isFalse();
    }
    ShopRoutes.LATE.release(retryComesFirst ? 2 : 1);
    int attempts = retryComesFirst ? 2 : 1;
    await()
        .atMost(Duration.ofMinutes(2))
        .until(() -> DATABASE.rows("end-" + call.mark).size() == attempts);
    assertThat(call.send().body()).contains("urn:idempotency:interrupted");
    assertThat(call.rows()).hasSize(1);
  }

  @Test
  void crowdOnPoolOfFiveIsServed() {
    List<Call> calls = Stream.generate(() -> new Call("/busy")).limit(200).toList();
    for (CompletableFuture<HttpResponse<String>> reply : calls.stream().map(Call::start).toList()) {
      assertThat(reply.join().statusCode()).isEqualTo(200);
    }
    assertThat(calls).allMatch(call -> isReplay(call.send()));
  }

  @Test
  void outcomesAreCounted() {
    MeterRegistry meters = GUARDED.get(true).getBean(MeterRegistry.class);
    Counter replays = meters.counter("idempotency.requests", "outcome", "replay");
    double before = replays.count();
    Call call = new Call("/work/jpa");
    call.send();
    call.send();
    assertThat(replays.count()).isEqualTo(before + 1);
  }

  @Test
  void onceCommitsItsKeyWithTheWork() {
    ConfigurableApplicationContext shop = GUARDED.get(false);
    Idempotency idempotency = shop.getBean(Idempotency.class);
    String mark = UUID.randomUUID().toString();
    Idempotency.Work<IOException> save = () -> shop.getBean(Items.class).save(new Item(mark));
    ThrowingSupplier<Boolean> deliver =
        () -> idempotency.once("queue", mark, Map.of("day", LocalDate.EPOCH), save);

    Idempotency.Work<IOException> failing =
        () -> {
          save.run();
          throw new IOException("checked");
        };
    assertThatThrownBy(() -> idempotency.once("queue", mark, null, failing)).hasMessage("checked");
    Idempotency.Work<IOException> failingCaller =
        () -> {
          throw new IllegalStateException("ran: " + deliver.get());
        };
    assertThatThrownBy(() -> shop.getBean(Transactions.class).required(failingCaller))
        .hasMessage("ran: true");
    assertThatThrownBy(() -> idempotency.once("queue", mark, null, Idempotency::spend))
        .hasMessageContaining("once has none");
    assertThat(DATABASE.rows(mark)).isEmpty();

    assertThat(List.of(deliver.get(), deliver.get())).containsExactly(true, false);
    assertThatThrownBy(() -> idempotency.once("queue", mark, 1, save))
        .isInstanceOf(KeyReusedException.class);
    assertThat(DATABASE.rows(mark)).hasSize(1);
  }
}
