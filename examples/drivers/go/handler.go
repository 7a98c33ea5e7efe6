package payments

import (
	"encoding/json"
	"log"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Handler serves a guarded payment. userOf names the authenticated user.
func Handler(db *pgxpool.Pool, userOf func(*http.Request) string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var order struct{ Amount int64 }
		key := r.Header.Get("Idempotency-Key")
		if strings.TrimSpace(key) == "" || len(key) > 1024 || !utf8.ValidString(key) {
			http.Error(w, "Send an Idempotency-Key of 1 to 1,024 bytes.", http.StatusBadRequest)
			return
		}
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 100<<10)).Decode(&order); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}

		answer, err := Pay(r.Context(), db, userOf(r), key, order.Amount)
		switch {
		case err != nil:
			log.Print(err)
			http.Error(w, "Send the request again with the same key.", http.StatusInternalServerError)
		case answer.Outcome == "mismatch":
			http.Error(w, "The key was used for another request.", http.StatusUnprocessableEntity)
		case answer.Outcome == "in_progress":
			w.Header().Set("Retry-After", "1")
			http.Error(w, "The first attempt is still running.", http.StatusConflict)
		case answer.Outcome == "interrupted":
			w.Header().Set("Idempotent-Replayed", "true")
			http.Error(w, "The work was done, but its response was lost.", http.StatusInternalServerError)
		default:
			if answer.Outcome == "replay" {
				w.Header().Set("Idempotent-Replayed", "true")
			}
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusCreated)
			_ = json.NewEncoder(w).Encode(answer.Response) // A client that has left will retry.
		}
	}
}
