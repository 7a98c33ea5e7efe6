package payments

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Claim names a request. Its lease is not renewed, so make it longer than the work.
type Claim struct {
	Scope, Key string
	Request    any
	Lease      time.Duration
}

type owner struct{ key, scope, token string }

type ownerKey struct{}

// Work has transactions of its own, which it ends with Commit, and returns the response.
type Work func(context.Context) (map[string]string, error)

// Leased runs the work unless the key is known. It holds no connection meanwhile.
func Leased(ctx context.Context, db *pgxpool.Pool, claim Claim, work Work) (Answer, error) {
	var answer Answer
	me := owner{key: claim.Key, scope: claim.Scope}
	err := db.QueryRow(ctx, `SELECT outcome, response, coalesce(token::text, '')
		FROM idem_begin($1, $2, scope => $3, lease => $4)`,
		me.key, claim.Request, me.scope, claim.Lease).Scan(&answer.Outcome, &answer.Response, &me.token)
	if isMismatch(err) {
		return Answer{Outcome: "mismatch"}, nil
	}
	if err != nil || answer.Outcome != "new" {
		return answer, err
	}

	answer.Response, err = work(context.WithValue(ctx, ownerKey{}, me))
	ctx = context.WithoutCancel(ctx) // A client that has left will retry.
	if err != nil {
		// Only an unspent key is forgotten. A spent one is released, and is then interrupted.
		_, failure := db.Exec(ctx, `SELECT CASE WHEN NOT idem_forget($1, $2, $3)
			THEN idem_release($1, $2, $3) END`, me.key, me.scope, me.token)
		return Answer{}, errors.Join(err, failure)
	}
	_, err = db.Exec(ctx, "SELECT idem_finish($1, $2, scope => $3, token => $4)",
		me.key, answer.Response, me.scope, me.token)
	return answer, err
}

// Commit takes the place of tx.Commit. Below Leased, a transaction that has written spends the key.
func Commit(ctx context.Context, tx pgx.Tx) error {
	if me, ok := ctx.Value(ownerKey{}).(owner); ok {
		if _, err := tx.Exec(ctx, "SELECT idem_spend($1, $2, $3)", me.key, me.scope, me.token); err != nil {
			return err
		}
	}
	return tx.Commit(ctx)
}
