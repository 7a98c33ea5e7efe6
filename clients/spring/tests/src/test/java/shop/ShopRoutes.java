package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.zaxxer.hikari.HikariDataSource;
import idempotency.spring.Idempotency;
import jakarta.servlet.http.Cookie;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.sql.Connection;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import javax.sql.DataSource;
import org.jooq.SQLDialect;
import org.jooq.impl.DSL;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.ApplicationEventPublisher;
import org.springframework.dao.DuplicateKeyException;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.scheduling.concurrent.ThreadPoolTaskExecutor;
import org.springframework.web.bind.annotation.CrossOrigin;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.context.request.async.DeferredResult;
import org.springframework.web.multipart.MultipartFile;
import org.springframework.web.servlet.ModelAndView;
import org.springframework.web.servlet.mvc.method.annotation.StreamingResponseBody;

@RestController
class ShopRoutes {
  /** Holds the work that outlives its request. */
  static final Semaphore LATE = new Semaphore(0);

  @Autowired private Items items;
  @Autowired private ItemMapper mapper;
  @Autowired private Transactions tx;
  @Autowired private JdbcTemplate jdbc;
  @Autowired private ApplicationEventPublisher events;

  // A wrapped bean must still inject as its own class.
  @Autowired private ThreadPoolTaskExecutor tasks;
  @Autowired private HikariDataSource pool;

  @Autowired
  @Qualifier("otherPostgres")
  private DataSource otherPostgres;

  @Autowired
  @Qualifier("h2")
  private DataSource h2;

  private Item save(String mark) {
    return items.save(new Item(mark));
  }

  private void saveAndFail(String mark) {
    save(mark);
    throw new IllegalStateException("refused");
  }

  private static JdbcTemplate jdbcOn(Connection connection) {
    return new JdbcTemplate(new SingleConnectionDataSource(connection, true));
  }

  /** Only a spent key replays a 503, so a commit that the starter missed shows in the retry. */
  @PostMapping({"/work/{name}", "/open/{name}"})
  @ResponseStatus(HttpStatus.SERVICE_UNAVAILABLE)
  List<Object> work(@PathVariable String name, @RequestParam String mark) throws Exception {
    List<Object> results = new ArrayList<>();
    String insert = "INSERT INTO item (mark) VALUES (?)";
    switch (name) {
      case "jpa" -> save(mark);
      case "mybatis" -> mapper.insert(mark);
      case "jooq" ->
          DSL.using(pool, SQLDialect.POSTGRES).transaction(it -> it.dsl().execute(insert, mark));
      case "batch" ->
          jdbc.batchUpdate(insert, List.of(new Object[] {mark}, new Object[] {mark + "-2"}));
      case "fetchSize" -> {
        JdbcTemplate paging = new JdbcTemplate(pool);
        paging.setFetchSize(1);
        results.addAll(paging.queryForList("SELECT generate_series(1, 3)", Integer.class));
      }
      case "writeAsQuery" -> jdbc.queryForList(insert, mark);
      case "setAutoCommit" -> {
        try (Connection connection = pool.getConnection()) {
          connection.setAutoCommit(false);
          jdbcOn(connection).update(insert, mark);
          connection.setAutoCommit(true);
        }
      }
      case "flaggedRead", "flaggedWrite" -> {
        try (Connection connection = pool.getConnection()) {
          connection.setReadOnly(true);
          String sql = name.equals("flaggedRead") ? "SELECT ?" : insert + " RETURNING id";
          jdbcOn(connection).queryForList(sql, mark);
          results.add(connection.isReadOnly());
        }
      }
      case "rollback" -> tx.required(() -> saveAndFail(mark));
      case "requiresNew" ->
          tx.required(
              () -> {
                tx.requiresNew(() -> save(mark));
                saveAndFail(mark + "-undone");
              });
      case "noRollbackFor" -> tx.noRollbackFor(() -> saveAndFail(mark));
      case "checked" ->
          tx.required(
              () -> {
                save(mark);
                throw new IOException("checked");
              });
      case "listener" ->
          tx.required(() -> events.publishEvent(new Transactions.Event(() -> save(mark))));
      case "readOnly" -> tx.readOnly(() -> results.add(items.existsById(0)));
      case "readOnlyWrite" -> tx.readOnly(() -> jdbc.update(insert, mark));
      case "serializable" ->
          tx.serializable(
              () -> {
                results.add(jdbc.queryForObject("SHOW transaction_isolation", String.class));
                Idempotency.providerKey("charge");
                save(mark);
              });
      case "unsavedChange" -> save(mark).mark = mark + "-refused";
      case "caughtDuplicate" -> {
        jdbc.update(insert, mark);
        try {
          jdbc.update(insert, mark);
        } catch (DuplicateKeyException duplicate) {
          results.add("duplicate");
        }
      }
      case "async" -> tx.async(() -> save(mark)).join();
      case "callableTask" -> tasks.submit(() -> save(mark)).get();
      case "carry" -> CompletableFuture.runAsync(Idempotency.carry(() -> save(mark))).join();
      case "textualCommit" ->
          tx.required(
              () -> {
                jdbc.update(insert, mark);
                jdbc.execute("/* a /* nested */ comment */ COMMIT");
              });
      case "otherPostgres" -> new JdbcTemplate(otherPostgres).update(insert, mark);
      case "otherPostgresRead" -> new JdbcTemplate(otherPostgres).queryForList("SELECT 1");
      case "h2" -> results.add(new JdbcTemplate(h2).update(insert, mark));
      case "h2Read" -> new JdbcTemplate(h2).queryForList("SELECT 1");
      default -> throw new IllegalArgumentException(name);
    }
    return results;
  }

  @PostMapping("/callable")
  Callable<ResponseEntity<String>> callable(@RequestParam String mark) {
    return () -> ResponseEntity.status(503).body(save(mark).mark);
  }

  @PostMapping("/failing-callable")
  Callable<String> failingCallable(@RequestParam String mark) {
    return () -> {
      save(mark);
      throw new IllegalStateException("failed");
    };
  }

  @PostMapping("/streaming")
  ResponseEntity<StreamingResponseBody> streaming(@RequestParam String mark) {
    return ResponseEntity.status(503).body(output -> output.write(save(mark).mark.getBytes(UTF_8)));
  }

  @PostMapping("/late")
  DeferredResult<String> late(@RequestParam String mark) {
    Runnable work =
        () -> {
          LATE.acquireUninterruptibly();
          save(mark + "-" + UUID.randomUUID());
        };
    tx.async(work)
        .whenComplete(
            (result, error) -> Idempotency.apart(() -> save("end-" + mark + UUID.randomUUID())));
    return new DeferredResult<>(1L);
  }

  @PostMapping("/send-error")
  void sendError(@RequestParam String mark, HttpServletResponse response) throws IOException {
    save(mark);
    response.setHeader("X-Reason", "taken");
    response.sendError(409);
  }

  @PostMapping("/redirect")
  ModelAndView redirect(@RequestParam String mark, HttpServletResponse response) {
    response.addCookie(new Cookie("last", save(mark).mark));
    return new ModelAndView("redirect:/items/" + mark);
  }

  @PostMapping("/forward")
  ModelAndView forward() {
    return new ModelAndView("forward:/text");
  }

  @PostMapping(path = "/text", produces = "text/plain")
  String text(@RequestParam String mark) {
    return save(mark).mark + "é".repeat(20_000);
  }

  @CrossOrigin({"http://one.test", "http://two.test"})
  @PostMapping("/cors")
  String cors(@RequestParam String mark) {
    return save(mark).mark;
  }

  @PostMapping("/form")
  String form(@RequestParam String mark, @RequestParam List<String> note) {
    return save(mark).mark + note;
  }

  @PostMapping("/upload")
  String upload(@RequestParam String mark, @RequestParam MultipartFile file) throws IOException {
    return save(mark).mark + file.getOriginalFilename() + new String(file.getBytes(), UTF_8);
  }

  /** It holds its connection while it needs the lease. */
  @PostMapping("/busy")
  void busy(@RequestParam String mark) {
    tx.required(
        () -> {
          save(mark);
          Idempotency.providerKey("charge");
        });
  }
}
