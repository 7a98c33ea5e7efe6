// Package payments shows a guarded payment with pgx.
package payments

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Answer has the outcome (new, replay, in_progress, interrupted or mismatch) and the response.
type Answer struct {
	Outcome  string
	Response map[string]string
}

// Pay makes a payment unless the key is known.
func Pay(ctx context.Context, db *pgxpool.Pool, user, key string, amount int64) (Answer, error) {
	tx, err := db.Begin(ctx)
	if err != nil {
		return Answer{}, err
	}
	defer tx.Rollback(ctx) // After the commit it does nothing.

	var answer Answer
	scope := "pay:" + user
	err = tx.QueryRow(ctx, "SELECT outcome, response FROM idem_begin($1, $2, scope => $3)",
		key, map[string]int64{"amount": amount}, scope).Scan(&answer.Outcome, &answer.Response)
	if isMismatch(err) {
		return Answer{Outcome: "mismatch"}, nil
	}
	if err != nil || answer.Outcome != "new" {
		return answer, err
	}

	var id string
	err = tx.QueryRow(ctx, "INSERT INTO payments (user_id, amount) VALUES ($1, $2) RETURNING id::text",
		user, amount).Scan(&id)
	if err != nil {
		return Answer{}, err
	}

	answer.Response = map[string]string{"payment_id": id}
	_, err = tx.Exec(ctx, "SELECT idem_finish($1, $2, scope => $3)", key, answer.Response, scope)
	if err != nil {
		return Answer{}, err
	}
	return answer, tx.Commit(ctx)
}

func isMismatch(err error) bool {
	var failure interface{ SQLState() string }
	return errors.As(err, &failure) && failure.SQLState() == "ID001"
}
