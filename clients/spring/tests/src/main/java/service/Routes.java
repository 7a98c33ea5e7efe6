package service;

import jakarta.servlet.http.HttpServletResponse;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.springframework.boot.json.JsonParserFactory;
import org.springframework.core.task.AsyncTaskExecutor;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Routes {
  private static final String PARSED = "The container parses the parts, and keeps no raw bytes.";

  private final JdbcTemplate jdbc;
  private final PlatformTransactionManager transactions;
  private final AsyncTaskExecutor tasks;

  Routes(JdbcTemplate jdbc, PlatformTransactionManager transactions, AsyncTaskExecutor tasks) {
    this.jdbc = jdbc;
    this.transactions = transactions;
    this.tasks = tasks;
  }

  @GetMapping("/suite")
  Map<String, Object> describe() {
    Map<String, String> without = new HashMap<>();
    without.put("shared-transaction", "A transaction belongs to one thread.");
    for (String vector :
        List.of(
            " from 0.1.0: multipart",
            " from 0.1.0: multipart with repeated names",
            " from 0.1.0: multipart with names past ASCII",
            ": multipart without its closing boundary",
            ": multipart with a part that has no name",
            ": multipart without a boundary")) {
      without.put("replays the vector" + vector, PARSED);
    }
    return Map.of("without", without);
  }

  @PostMapping(path = "/echo", consumes = "application/json")
  ResponseEntity<String> echoJson(@RequestBody Map<String, String> body) {
    return echoForm(body.get("text"));
  }

  @PostMapping(path = "/echo", consumes = "application/x-www-form-urlencoded")
  ResponseEntity<String> echoForm(@RequestParam String text) {
    return ResponseEntity.status(201).contentType(MediaType.TEXT_PLAIN).body(text);
  }

  /** The condition puts it before Spring Boot's own error page, which has the time in it. */
  @RequestMapping(path = "/error", headers = "Host")
  String error(HttpServletResponse response) {
    return "error " + response.getStatus();
  }

  @RequestMapping("/**")
  List<String> run(@RequestHeader("X-Script") String steps, HttpServletResponse response) {
    Script script = new Script(jdbc, transactions, tasks, response);
    response.setStatus(201);
    script.run(JsonParserFactory.getJsonParser().parseList(steps));
    return script.results();
  }
}
