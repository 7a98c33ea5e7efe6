package payments;

import com.fasterxml.jackson.annotation.JsonFormat;
import com.fasterxml.jackson.annotation.JsonProperty;
import jakarta.persistence.Entity;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import jakarta.persistence.Table;
import jakarta.persistence.Version;

/** A row of the table payments. */
@Entity
@Table(name = "payments")
public class Payment {
  @Id
  @GeneratedValue(strategy = GenerationType.IDENTITY)
  @JsonProperty("payment_id")
  @JsonFormat(shape = JsonFormat.Shape.STRING)
  private Long id;

  @Version
  @JsonProperty
  @JsonFormat(shape = JsonFormat.Shape.STRING)
  private int version;

  private String userId;
  private long amount;
  private Long fee;

  protected Payment() {}

  Payment(String userId, long amount) {
    this.userId = userId;
    this.amount = amount;
  }

  void chargeFee() {
    fee = amount / 100;
  }
}
