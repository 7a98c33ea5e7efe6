package service;

import idempotency.spring.Idempotency;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.StringReader;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import javax.sql.DataSource;
import org.postgresql.PGConnection;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.http.HttpStatusCode;
import org.springframework.jdbc.core.ConnectionCallback;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.core.StatementCallback;
import org.springframework.jdbc.datasource.ConnectionHolder;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;
import org.springframework.util.Assert;
import org.springframework.util.function.ThrowingConsumer;
import org.springframework.web.server.ResponseStatusException;

/** Runs the steps of one request. */
final class Script {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

  private final JdbcTemplate jdbc;
  private final PlatformTransactionManager transactions;
  private final AsyncTaskExecutor tasks;
  private final HttpServletResponse response;
  private final List<String> results = Collections.synchronizedList(new ArrayList<>());
  private boolean streamed;

  Script(
      JdbcTemplate jdbc,
      PlatformTransactionManager transactions,
      AsyncTaskExecutor tasks,
      HttpServletResponse response) {
    this.jdbc = jdbc;
    this.transactions = transactions;
    this.tasks = tasks;
    this.response = response;
  }

  /** Returns null if the script has written the response. */
  List<String> results() {
    return streamed ? null : new ArrayList<>(results);
  }

  void run(Object steps) {
    for (Object step : (List<?>) steps) {
      ThrowingConsumer.<List<?>>of(this::step).accept((List<?>) step);
    }
  }

  private void step(List<?> step) throws Exception {
    Object first = step.size() > 1 ? step.get(1) : null;
    Object second = step.size() > 2 ? step.get(2) : null;
    switch ((String) step.get(0)) {
      case "write" -> jdbc.update("INSERT INTO work (mark) VALUES (?)", first);
      case "sql" -> sql((String) first);
      case "transaction" -> transaction(first, (String) second);
      case "try" -> attempt(first);
      case "throw" ->
          throw first == null
              ? new IllegalStateException("thrown")
              : new ResponseStatusException(HttpStatusCode.valueOf((Integer) first));
      case "status" -> response.setStatus((Integer) first);
      case "header" -> response.addHeader((String) first, (String) second);
      case "visit" -> send(HttpRequest.newBuilder(URI.create((String) first)));
      case "apart" -> Idempotency.apart(() -> run(first));
      case "spend" -> Idempotency.spend();
      case "providerKey" -> results.add(Idempotency.providerKey((String) first));
      case "charge" -> charge((String) first);
      case "session" -> session(first);
      case "parallel" ->
          CompletableFuture.allOf(
                  tasks.submitCompletable(() -> run(first)),
                  tasks.submitCompletable(() -> run(second)))
              .join();
      case "background" -> tasks.execute(() -> run(first));
      case "copy" -> copy((String) first);
      case "stream" -> stream(first);
      default -> throw new IllegalArgumentException("unknown step: " + step);
    }
  }

  private void sql(String text) {
    StatementCallback<Boolean> call =
        statement ->
            statement.execute(text)
                && statement.getResultSet().next()
                && results.add(statement.getResultSet().getString(1));
    jdbc.execute(call);
  }

  private void transaction(Object steps, String level) {
    TransactionTemplate template = new TransactionTemplate(transactions);
    template.setPropagationBehavior(TransactionDefinition.PROPAGATION_NESTED);
    if (level != null) {
      template.setIsolationLevelName(
          "ISOLATION_" + level.toUpperCase(Locale.ROOT).replace(' ', '_'));
    }
    template.executeWithoutResult(status -> run(steps));
  }

  private void attempt(Object steps) {
    try {
      run(steps);
    } catch (RuntimeException error) {
      StringBuilder messages = new StringBuilder();
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (cause instanceof SQLException failure && failure.getSQLState() != null) {
          results.add(failure.getSQLState());
          return;
        }
        messages.append(cause.getMessage());
      }
      results.add(messages.toString());
    }
  }

  private static String send(HttpRequest.Builder request) throws Exception {
    HttpResponse<String> reply = HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
    Assert.state(reply.statusCode() == 200, reply.body());
    return reply.body();
  }

  private void charge(String mark) throws Exception {
    HttpRequest.Builder request =
        HttpRequest.newBuilder(URI.create(System.getenv("PROVIDER_URL") + "/v1/charges"))
            .header("Content-Type", "application/x-www-form-urlencoded")
            .POST(HttpRequest.BodyPublishers.ofString("amount=100&description=" + mark));
    Optional.ofNullable(Idempotency.providerKey("charge"))
        .ifPresent(key -> request.header("Idempotency-Key", key));
    results.add((String) JsonParserFactory.getJsonParser().parseMap(send(request)).get("id"));
  }

  private void session(Object steps) throws SQLException {
    DataSource pool = jdbc.getDataSource();
    try (Connection connection = pool.getConnection()) {
      TransactionSynchronizationManager.bindResource(pool, new ConnectionHolder(connection));
      run(steps);
    } finally {
      TransactionSynchronizationManager.unbindResource(pool);
    }
  }

  private void copy(String mark) {
    ConnectionCallback<Long> call =
        connection -> {
          var copier = connection.unwrap(PGConnection.class).getCopyAPI();
          try {
            return copier.copyIn("COPY work (mark) FROM STDIN", new StringReader(mark));
          } catch (IOException error) {
            throw new UncheckedIOException(error);
          }
        };
    jdbc.execute(call);
  }

  private void stream(Object steps) throws IOException {
    streamed = true;
    response.setContentType("text/plain");
    response.getWriter().print("first\n");
    response.flushBuffer();
    run(steps);
    response.getWriter().print("last\n");
  }
}
