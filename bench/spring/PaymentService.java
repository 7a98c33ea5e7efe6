package bench;

import java.util.Map;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.tomcat.TomcatConnectorCustomizer;
import org.springframework.context.annotation.Bean;
import org.springframework.http.HttpStatus;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;

/** The payment as a Spring Boot route. A property turns the starter on or off. */
@EnableAutoConfiguration
@RestController
public class PaymentService {
  record Order(int account, long amount) {}

  private final JdbcTemplate jdbc;

  PaymentService(JdbcTemplate jdbc) {
    this.jdbc = jdbc;
  }

  /** Serves on the Unix socket that the property bench.socket names. */
  public static void main(String[] arguments) {
    SpringApplication.run(PaymentService.class, arguments);
  }

  @Bean
  static TomcatConnectorCustomizer socket(@Value("${bench.socket}") String path) {
    return connector -> connector.setProperty("unixDomainSocketPath", path);
  }

  @PostMapping("/payments")
  @ResponseStatus(HttpStatus.CREATED)
  @Transactional
  Map<String, Object> pay(@RequestBody Order order) {
    String sql = "INSERT INTO payments (account, amount) VALUES (?, ?) RETURNING id";
    Long id = jdbc.queryForObject(sql, Long.class, order.account(), order.amount());
    return Map.of("payment_id", id, "status", "completed");
  }
}
