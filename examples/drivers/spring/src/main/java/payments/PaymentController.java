package payments;

import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestHeader;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

@RestController
class PaymentController {
  record Order(long amount) {}

  private final Idempotency idempotency;
  private final PaymentService payments;

  PaymentController(Idempotency idempotency, PaymentService payments) {
    this.idempotency = idempotency;
    this.payments = payments;
  }

  // X-User stands in for your authentication, such as a Principal.
  @PostMapping("/payments")
  ResponseEntity<String> pay(@RequestHeader("Idempotency-Key") String key,
      @RequestHeader("X-User") String user, @RequestBody Order order) throws Exception {
    if (!key.matches("[!-~][ -~]{0,1023}")) {
      throw new ResponseStatusException(HttpStatus.BAD_REQUEST, "The key is malformed.");
    }
    var answer = idempotency.guard(key, "pay:" + user, order,
        () -> payments.pay(user, order.amount()));

    if (answer.outcome().equals("in_progress")) {
      return ResponseEntity.status(HttpStatus.CONFLICT).header("Retry-After", "1").build();
    }
    var response = ResponseEntity.status(HttpStatus.CREATED);
    if (answer.outcome().equals("replay")) {
      response.header("Idempotent-Replayed", "true");
    }
    return response.contentType(MediaType.APPLICATION_JSON).body(answer.response());
  }

  @ExceptionHandler
  void decline(PaymentService.Declined error, HttpServletResponse response) throws IOException {
    response.sendError(HttpStatus.PAYMENT_REQUIRED.value(), error.getMessage());
  }
}
